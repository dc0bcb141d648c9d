//! Puts the pictures of any number of ranks on one screen.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use crate::{Picture, Queues, Word};

/// Past this many groups, numbers that few ranks share are left out; then the groups past it are.
const MOST_GROUPS: usize = 12;
const MOST_RUNS: usize = 6;
/// Fewer ranks than this are clearer with their peers' own numbers than with `rank+1`.
const FEWEST_RELATIVE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Waits,
    Queues,
}

/// A way to give a number, which ranks may have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Plain(u32),
    Offset(i64),
}

/// Ranks whose words differ only in their numbers have the same shape. A slot is a shape and a word's place in it.
type Slot = (usize, usize);

struct Folder {
    /// Of each picture.
    shapes: Vec<usize>,
    votes: HashMap<(Slot, Form), usize>,
    /// For each collective call and context, the ranks that it needs and that are not in it.
    absent: HashMap<(String, u64), Vec<u32>>,
}

/// Whole lines, indented.
pub fn fold(mut pictures: Vec<Picture>, detail: Detail) -> String {
    pictures.sort_by_key(|picture| picture.rank);
    let folder = Folder::new(&pictures);
    let mut groups = folder.group(&pictures, 0);
    if groups.len() > MOST_GROUPS {
        groups = folder.group(&pictures, pictures.len().div_ceil(MOST_GROUPS).max(2));
    }
    let mut text = String::new();
    for (lines, members) in groups.iter().take(MOST_GROUPS) {
        let process = match members[..] {
            [only] if !only.process.is_empty() => format!(" ({})", printable(&only.process)),
            _ => String::new(),
        };
        let ranks = Vec::from_iter(members.iter().map(|picture| picture.rank));
        _ = writeln!(text, "  {}{process}: {}", name_ranks(&ranks), lines.join("\n      "));
        if let Some(depths) = depths(members).filter(|_| detail == Detail::Queues) {
            _ = writeln!(text, "      {depths}");
        }
    }
    let rest = groups.iter().skip(MOST_GROUPS).flat_map(|(_, members)| members).map(|picture| picture.rank);
    let rest = Vec::from_iter(BTreeSet::from_iter(rest));
    if !rest.is_empty() {
        _ = writeln!(text, "  {}: not shown", name_ranks(&rest));
    }
    text
}

fn words(picture: &Picture) -> impl Iterator<Item = &Word> {
    picture.lines.iter().flatten()
}

fn forms(number: u32, rank: u32) -> [Form; 2] {
    [Form::Plain(number), Form::Offset(i64::from(number) - i64::from(rank))]
}

impl Folder {
    fn new(pictures: &[Picture]) -> Self {
        let (mut known_shapes, mut shapes, mut votes) = (HashMap::new(), Vec::new(), HashMap::new());
        let mut meetings = HashMap::<_, [BTreeSet<u32>; 2]>::new();
        for picture in pictures {
            let texts = words(picture).map(|word| if let Word::Text(text) = word { &text[..] } else { "" });
            let next = known_shapes.len();
            let shape = *known_shapes.entry(Vec::from_iter(texts)).or_insert(next);
            shapes.push(shape);
            for (place, word) in words(picture).enumerate() {
                match word {
                    Word::Text(_) => {}
                    &(Word::Rank(number) | Word::Tag(number)) => {
                        for form in forms(number, picture.rank) {
                            *votes.entry(((shape, place), form)).or_default() += 1;
                        }
                    }
                    Word::Absent { call, context, ranks } => {
                        let [needed, present] = meetings.entry((call.clone(), *context)).or_default();
                        match ranks {
                            Some(ranks) => needed.extend(ranks),
                            None if needed.is_empty() => needed.extend(pictures.iter().map(|it| it.rank)),
                            None => {}
                        }
                        present.insert(picture.rank);
                    }
                }
            }
        }
        let absent =
            meetings.into_iter().map(|(key, [needed, present])| (key, Vec::from_iter(&needed - &present)));
        Self { shapes, votes, absent: absent.collect() }
    }

    /// The ranks whose lines read the same, when a number needs `quorum` ranks to be shown.
    fn group<'a>(&self, pictures: &'a [Picture], quorum: usize) -> Vec<(Vec<String>, Vec<&'a Picture>)> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        let mut shape_sizes = vec![0; self.shapes.len()];
        self.shapes.iter().for_each(|&shape| shape_sizes[shape] += 1);
        for (picture, &shape) in pictures.iter().zip(&self.shapes) {
            // A rank that stands out is likely the cause, and keeps its numbers.
            let quorum = if shape_sizes[shape] < FEWEST_RELATIVE { 0 } else { quorum };
            let mut slots = (0..).map(|place| (shape, place));
            let lines = picture.lines.iter().map(|line| {
                let words = line.iter().zip(&mut slots);
                String::from_iter(words.map(|(word, slot)| self.say(word, slot, picture.rank, quorum)))
            });
            groups.entry(Vec::from_iter(lines)).or_default().push(picture);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, members)| members[0].rank);
        groups
    }

    fn say(&self, word: &Word, slot: Slot, rank: u32, quorum: usize) -> String {
        let best = |number| {
            let [plain, offset] = forms(number, rank).map(|form| (form, self.votes[&(slot, form)]));
            let (form, votes) =
                if offset.1 > plain.1 && offset.1 >= FEWEST_RELATIVE { offset } else { plain };
            (votes >= quorum).then_some(form)
        };
        match word {
            Word::Text(text) => printable(text),
            &Word::Rank(peer) => match best(peer) {
                Some(Form::Plain(peer)) if peer != rank => format!("rank {peer}"),
                Some(Form::Plain(_) | Form::Offset(0)) => "itself".into(),
                Some(Form::Offset(offset)) => format!("rank{offset:+}"),
                None => "some rank".into(),
            },
            &Word::Tag(tag) => match best(tag) {
                Some(Form::Plain(tag)) => format!("tag {tag}"),
                Some(Form::Offset(0)) => "its own rank as the tag".into(),
                Some(Form::Offset(offset)) => format!("tag rank{offset:+}"),
                None => "some tag".into(),
            },
            Word::Absent { call, context, .. } => match &self.absent[&(call.clone(), *context)][..] {
                ranks if ranks.is_empty() || quorum > 0 && self.absent.len() > MOST_GROUPS / 2 => {
                    "other ranks".into()
                }
                ranks => name_ranks(ranks),
            },
        }
    }
}

/// The program's names must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Names ascending ranks, as in `ranks 0-3, 8-64 by 4 and 7 more`.
fn name_ranks(mut ranks: &[u32]) -> String {
    if let [only] = ranks {
        return format!("rank {only}");
    }
    let mut runs = Vec::new();
    while let Some(&first) = ranks.first().filter(|_| runs.len() < MOST_RUNS) {
        let step = ranks.get(1).map_or(0, |second| second - first);
        let len = 1 + ranks.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let (run, len) = match step {
            1 => (format!("{first}-{}", ranks[len - 1]), len),
            _ if len > 3 => (format!("{first}-{} by {step}", ranks[len - 1]), len),
            _ => (first.to_string(), 1),
        };
        runs.push(run);
        ranks = &ranks[len..];
    }
    let more = if ranks.is_empty() { String::new() } else { format!(" and {} more", ranks.len()) };
    format!("ranks {}{more}", runs.join(", "))
}

fn depths(members: &[&Picture]) -> Option<String> {
    let span = |depth: fn(Queues) -> u32| {
        let depths = || members.iter().filter_map(|picture| picture.queues.map(depth));
        let (least, most) = depths().min().zip(depths().max())?;
        Some(if least == most { most.to_string() } else { format!("{least}-{most}") })
    };
    let (posted, unexpected) = (span(|queues| queues.posted)?, span(|queues| queues.unexpected)?);
    let sending = span(|queues| queues.sending)?;
    Some(format!("queues: receives {posted}, sends {sending}, unreceived messages {unexpected}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(size: u32, line: impl Fn(u32) -> Vec<Word>) -> String {
        let picture = |rank| Picture { rank, process: "here".into(), lines: vec![line(rank)], queues: None };
        fold((0..size).map(picture).collect(), Detail::Waits)
    }

    fn receive(from: u32, tag: u32) -> Vec<Word> {
        vec!["from ".into(), Word::Rank(from), " with ".into(), Word::Tag(tag)]
    }

    #[test]
    fn a_ring_is_two_lines() {
        let text = folded(4096, |rank| receive((rank + 1) % 4096, 7));
        assert_eq!(
            text,
            "  ranks 0-4094: from rank+1 with tag 7\n  rank 4095 (here): from rank 0 with tag 7\n"
        );
    }

    #[test]
    fn pairs_fold_by_their_stride_and_tags_may_follow_the_rank() {
        let text = folded(4096, |rank| receive(rank ^ 1, rank + 100));
        let lines = ["  ranks 0-4094 by 2: from rank+1", "  ranks 1-4095 by 2: from rank-1"];
        assert_eq!(text, lines.map(|line| format!("{line} with tag rank+100\n")).concat());
    }

    #[test]
    fn a_collective_names_only_who_is_missing() {
        let barrier = |next| {
            vec!["for ".into(), Word::Absent { call: "B".into(), context: 1, ranks: Some(vec![next]) }]
        };
        let text = folded(4096, |rank| if rank == 77 { receive(0, 1) } else { barrier((rank + 1) % 4096) });
        assert_eq!(text, "  ranks 0-76, 78-4095: for rank 77\n  rank 77 (here): from rank 0 with tag 1\n");
    }

    #[test]
    fn ranks_with_nothing_in_common_still_fit_and_the_odd_one_shows() {
        let text = folded(4096, |rank| match rank {
            4000 => vec!["\x1b[2J for ".into(), Word::Rank(5)],
            _ => receive(rank * rank % 4093, rank * 31 % 1000),
        });
        let crowd = "  ranks 0-3999, 4001-4095: from some rank with some tag\n";
        assert_eq!(text, format!("{crowd}  rank 4000 (here): ?[2J for rank 5\n"));

        let text = folded(4096, |rank| vec![format!("line {}", rank % 100).into()]);
        assert_eq!(text.lines().count(), MOST_GROUPS + 1);
        assert!(text.ends_with("512-599 and 3076 more: not shown\n"), "{text}");
    }
}
