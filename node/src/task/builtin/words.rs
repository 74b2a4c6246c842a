//! Finds words: a Unicode letter, and the letters and marks after it, in NFC.
//!
//! Text is scanned 64 bytes at a time for runs of ASCII letters and of bytes that are not ASCII. A run
//! that is all ASCII is a word as it stands; any other is taken apart character by character.

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};
use wide::u8x16;

/// Calls `visit` with each word, in order.
#[inline(always)]
pub(super) fn for_each_word(text: &str, mut visit: impl FnMut(&str)) {
    let (windows, rest) = text.as_bytes().as_chunks::<64>();
    // The zeros after the text end its last run.
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    // The start of the run that the last window ended in, and whether it is ASCII so far.
    let mut open: Option<(usize, bool)> = None;
    for (window, base) in windows.iter().chain([&last]).zip((0..).step_by(64)) {
        let (inside, wide) = classify(window);
        let before = inside << 1 | u64::from(open.is_some());
        let (mut starts, mut ends) = (inside & !before, !inside & before);
        while ends != 0 {
            let end = ends.trailing_zeros();
            let (start, ascii) = open.take().unwrap_or_else(|| {
                let start = starts.trailing_zeros();
                starts &= starts - 1;
                (base + start as usize, true)
            });
            let run = &text[start..base + end as usize];
            let bits = !(u64::MAX << end) >> start.saturating_sub(base) << start.saturating_sub(base);
            if ascii && wide & bits == 0 {
                visit(run)
            } else {
                take_apart(run, &mut visit)
            }
            ends &= ends - 1;
        }
        if let Some((_, ascii)) = &mut open {
            *ascii &= wide == 0;
        } else if starts != 0 {
            let start = starts.trailing_zeros();
            open = Some((base + start as usize, wide >> start == 0));
        }
    }
}

/// A bit for each byte that may be in a word, and one for each that is not ASCII.
#[inline(always)]
fn classify(window: &[u8; 64]) -> (u64, u64) {
    let (mut letters, mut wide) = (0, 0);
    for (&bytes, shift) in window.as_chunks::<16>().0.iter().zip([0, 16, 32, 48]) {
        let bytes = u8x16::from_array(bytes);
        let offset = (bytes | u8x16::splat(0x20)) - u8x16::splat(b'a');
        letters |= u64::from(offset.min(u8x16::splat(25)).simd_eq(offset).to_bitmask()) << shift;
        wide |= u64::from(bytes.to_bitmask()) << shift;
    }
    (letters | wide, wide)
}

/// The letters of common scripts that are in NFC in any order, and so need no look-up.
#[inline]
fn is_common_letter(c: char) -> bool {
    matches!(c, '\u{4E00}'..='\u{9FFF}' | 'a'..='z' | 'A'..='Z' | 'À'..='Ö' | 'Ø'..='ö' | 'ø'..='ʯ' | 'α'..='ω' | 'Ѐ'..='ҁ' | 'ぁ'..='ゖ' | 'ァ'..='ヺ' | '가'..='힣')
}

#[inline(never)]
fn take_apart(mut run: &str, visit: &mut impl FnMut(&str)) {
    let is = |group: GeneralCategoryGroup, c| group.contains(CodePointMapData::<GeneralCategory>::new().get(c));
    let continues = GeneralCategoryGroup::Letter.union(GeneralCategoryGroup::Mark);
    while let Some(start) = run.find(|c| is_common_letter(c) || is(GeneralCategoryGroup::Letter, c)) {
        let word = &run[start..];
        let common = word.find(|c| !is_common_letter(c)).unwrap_or(word.len());
        let end = word[common..].find(|c| !is(continues, c)).map_or(word.len(), |rest| common + rest);
        if end == common {
            visit(&word[..end])
        } else {
            visit(&ComposingNormalizerBorrowed::new_nfc().normalize(&word[..end]))
        }
        run = &word[end..];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use regex_automata::meta::Regex;

    use super::*;

    fn words(text: &str) -> Vec<String> {
        let mut words = Vec::new();
        for_each_word(text, |word| words.push(word.to_owned()));
        words
    }

    #[test]
    fn marks_belong_to_their_word_and_spellings_meet() {
        assert_eq!(words("हिन्दी, é e\u{301} \u{301}a x1y—z"), ["हिन्दी", "é", "é", "a", "x", "y", "z"]);
    }

    #[test]
    fn common_letters_are_letters_that_normalizing_leaves_alone() {
        let common: String = ('\0'..=char::MAX).filter(|&c| is_common_letter(c)).collect();
        assert!(Regex::new(r"\A\p{L}+\z").unwrap().is_match(&common));
        for before in ["a", "α", "か", "\u{1100}", "가"] {
            let text: String = common.chars().flat_map(|c| before.chars().chain([c])).collect();
            assert!(ComposingNormalizerBorrowed::new_nfc().is_normalized(&text));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_scan_agrees_with_the_definition(text in "([a-zA-Z]{1,9}|[a-z]{60,140}|[ @\\[`{\n]|é|词|—|\u{301}){0,60}") {
            let definition = Regex::new(r"\p{L}[\p{L}\p{M}]*").unwrap();
            let normal = |word| ComposingNormalizerBorrowed::new_nfc().normalize(word).into_owned();
            let expected: Vec<_> = definition.find_iter(&text).map(|found| normal(&text[found.range()])).collect();
            prop_assert_eq!(words(&text), expected);
        }
    }
}
