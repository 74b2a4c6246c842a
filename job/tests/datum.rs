//! Every key type comes back from its bytes, and its bytes sort as it does.

use std::fmt::Debug;

use mr_job::Datum;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn bytes(datum: &impl Datum) -> Vec<u8> {
    let mut bytes = Vec::new();
    datum.encode(&mut bytes);
    bytes
}

fn check<T: Datum + Clone + PartialOrd + Debug>([a, b]: [T; 2]) {
    assert_eq!(&*T::decode(&bytes(&a)).unwrap(), &a);
    assert_eq!(Some(bytes(&a).cmp(&bytes(&b))), a.partial_cmp(&b), "{a:?} and {b:?}");
}

/// Integers of every length in bytes.
fn integer() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
}

fn pair<S: Strategy>(strategy: S) -> impl Strategy<Value = [S::Value; 2]> {
    prop::array::uniform2(strategy)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn numbers(integers in pair(integer()), floats in pair(any::<f64>())) {
        check(integers);
        check(integers.map(|n| n as u64));
        check(integers.map(|n| n as i8));
        check(floats);
    }

    #[test]
    fn sequences(
        tuples in pair(("[\\x00a]{0,3}", -300..300i64, any::<bool>())),
        nested in pair(prop::collection::vec(prop::collection::vec("[\\x00\\x01]{0,2}", 0..3), 0..3)),
    ) {
        check(tuples);
        check(nested);
    }
}

#[test]
fn equal_floats_are_one_key() {
    assert_eq!(bytes(&0.0), bytes(&-0.0));
    assert_eq!(bytes(&f64::NAN), bytes(&-f64::NAN));
}

#[test]
fn a_field_never_breaks_its_line() {
    fn printed(datum: &(impl Datum + ?Sized), is_key: bool) -> String {
        let mut out = Vec::new();
        datum.print(is_key, &mut out);
        String::from_utf8(out).unwrap()
    }
    assert_eq!(printed("a\tb", false), "a\tb");
    assert_eq!(printed("a\tb", true), r#""a\tb""#);
    assert_eq!(printed("a\nb", false), r#""a\nb""#);
    assert_eq!(
        printed(&(String::from("a"), vec![1.5, f64::INFINITY], Vec::<u8>::new()), true),
        r#"["a",[1.5,inf],[]]"#
    );
}

#[test]
fn text_that_is_cut_within_a_character_is_refused_at_every_length() {
    let text = "a字é😀".repeat(15);
    for len in 0..=text.len() {
        assert_eq!(str::decode(&text.as_bytes()[..len]).ok().as_deref(), text.get(..len));
    }
}
