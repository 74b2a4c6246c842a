//! `grep`: the lines that match a pattern, in input order.

use std::cell::Cell;
use std::rc::Rc;

use memchr::{memchr, memrchr};
use mr_job::{Block, Emit, Job, Result, Task, anyhow};
use regex_automata::meta::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Capture, Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange};
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};

pub(super) struct Grep(Rc<Regex>);

thread_local! {
    /// The last task's pattern, since compiling it takes longer than a small task does.
    static LAST: Cell<Option<(String, Rc<Regex>)>> = const { Cell::new(None) };
}

impl Job for Grep {
    type Key = [u8];
    type Value = ();
    const MAP_ONLY: bool = true;

    fn new(task: &Task) -> Result<Self> {
        let pattern = task.param("pattern")?;
        let last = LAST.take().filter(|(last, _)| last == pattern);
        let (pattern, regex) =
            last.map_or_else(|| compile(pattern).map(|regex| (pattern.to_owned(), Rc::new(regex))), Ok)?;
        LAST.set(Some((pattern, regex.clone())));
        Ok(Self(regex))
    }

    /// Searches the whole block, and looks for line ends only around a match.
    fn map_block(&self, block: &Block, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        let mut rest = block.bytes;
        while let Some(lines) = rest.strip_suffix(b"\n")
            && let Some(found) = self.0.search_half(&regex_automata::Input::new(lines).earliest(true))
        {
            let start = memrchr(b'\n', &lines[..found.offset()]).map_or(0, |at| at + 1);
            let end = memchr(b'\n', &lines[found.offset()..]).map_or(lines.len(), |at| found.offset() + at);
            emit.pair(&lines[start..end], ());
            rest = &rest[end + 1..];
        }
        Ok(())
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    let refuse = |cause: &dyn ToString| anyhow!("the pattern is not a regular expression: {}", cause.to_string());
    let parsed = ParserBuilder::new().utf8(false).build().parse(pattern).map_err(|error| match &error {
        regex_syntax::Error::Parse(error) => refuse(error.kind()),
        regex_syntax::Error::Translate(error) => refuse(error.kind()),
        _ => refuse(&error),
    })?;
    let config = Regex::config().utf8_empty(false);
    let regex = Regex::builder().configure(config).build_from_hir(&within_a_line(parsed));
    regex.map_err(|error| refuse(&error))
}

/// A pattern that finds in many lines just what `hir` finds in each: nothing in it matches a line end,
/// and the text's start and end are a line's.
fn within_a_line(hir: Hir) -> Hir {
    let each = |parts: Vec<Hir>| parts.into_iter().map(within_a_line).collect();
    match hir.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) if literal.0.contains(&b'\n') => Hir::fail(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(mut class) => {
            match &mut class {
                Class::Unicode(class) => class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')])),
                Class::Bytes(class) => class.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')])),
            }
            Hir::class(class)
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repeated) => {
            Hir::repetition(Repetition { sub: within_a_line(*repeated.sub).into(), ..repeated })
        }
        HirKind::Capture(Capture { sub, .. }) => within_a_line(*sub),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
    }
}
