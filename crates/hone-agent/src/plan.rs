//! The plan: the user's guidance, and ranked directions. Its one copy is a Markdown file that the
//! user may edit at any time.

use std::collections::HashSet;

use hone_core::{Error, Result, text};
use hone_ledger::{Home, MAX_PLAN_BYTES, PLAN};
use serde::Serialize;

use crate::Session;

const MAX_TITLE: usize = 200;
const MAX_WHY: usize = 400;
const MAX_DIRECTIONS: usize = 500;
/// How the reasons begin of the directions that speak of the kernel as it was when they were
/// planned.
pub const FROM_THE_PROFILE: &str = "The profile:";
pub const FROM_A_RIVAL: &str = "That rival is so much faster.";
const ADVICE: &str = "<!-- Edit freely: this is read before every round. Directions are taken \
                      from the top, and known by their first line. -->";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub guidance: String,
    pub directions: Vec<Direction>,
    /// The keys of the pages to read first.
    pub reading: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Direction {
    pub title: String,
    /// How many times faster it is expected to make the kernel.
    pub gain: Option<f64>,
    pub why: String,
}

impl Direction {
    pub fn new(title: &str, gain: f64, why: &str) -> Self {
        Self {
            title: title.into(),
            gain: Some((gain * 100.0).round() / 100.0),
            why: why.into(),
        }
    }

    /// The items of a list. Each is a title that may end in a gain, as `(1.3x)` or `(+30%)`, and
    /// then lines that say why.
    pub fn list(text: &str) -> Vec<Self> {
        let mut directions: Vec<Self> = Vec::new();
        for line in text
            .replace('\u{a0}', " ")
            .lines()
            .filter(|line| !line.trim().is_empty())
        {
            match (item(line), directions.last_mut()) {
                (None, Some(last)) if line.starts_with([' ', '\t']) => {
                    last.why = format!("{} {}", last.why, line.trim()).trim().into()
                }
                (item, _) => directions.push(Self::of_line(item.unwrap_or(line))),
            }
        }
        directions.retain(|direction| !direction.title.is_empty());
        directions
    }

    fn of_line(line: &str) -> Self {
        let with_gain = line.match_indices('(').find_map(|(start, _)| {
            let (figure, why) = line[start + 1..].split_once(')')?;
            // A sign is passed over: `-20%` is said of the time, and is a gain too.
            let digit = figure.find(|letter: char| letter.is_ascii_digit())?;
            let is_fraction = figure[..digit]
                .strip_suffix('.')
                .is_some_and(|before| !before.ends_with(char::is_alphabetic));
            let number =
                figure[digit - usize::from(is_fraction)..].strip_suffix(['x', '×', '%'])?;
            let number = number
                .trim()
                .replace(',', ".")
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())?;
            let gain = if figure.ends_with('%') {
                1.0 + number / 100.0
            } else {
                number
            };
            Some(Self::new(
                line[..start].trim(),
                gain,
                why.trim_start_matches(['.', ':']).trim(),
            ))
        });
        with_gain.unwrap_or_else(|| Self {
            title: line.trim().into(),
            gain: None,
            why: String::new(),
        })
    }

    /// As it goes into a brief.
    pub fn clipped(&self) -> Self {
        Self {
            title: text::gist(&self.title, MAX_TITLE),
            gain: self.gain,
            why: text::gist(&self.why, MAX_WHY),
        }
    }
}

/// What follows a list's mark, if the line has one.
fn item(line: &str) -> Option<&str> {
    let (mark, rest) = line
        .strip_prefix(' ')
        .unwrap_or(line)
        .split_once([' ', '\t'])?;
    let is_number = mark
        .strip_suffix(['.', ')'])
        .is_some_and(|number| number.parse::<u32>().is_ok());
    (is_number || ["-", "*", "+", "•"].contains(&mark)).then_some(rest)
}

impl std::fmt::Display for Direction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}{}",
            self.title,
            self.gain
                .map(|gain| format!(" ({gain:.2}x)"))
                .unwrap_or_default()
        )
    }
}

impl Plan {
    /// Whatever is under neither `Directions` nor `Reading` is guidance, so that nothing a user
    /// writes is lost.
    pub fn parse(text: &str) -> Self {
        const OURS: [&str; 4] = ["guidance", "directions", "reading", "plan"];
        let (mut parts, mut place) = (<[String; 3]>::default(), 0);
        for line in text.lines().filter(|line| line.trim() != ADVICE) {
            let heading = line.strip_prefix('#').map(|rest| {
                rest.trim_matches(['#', ' ', '\t', ':', '\u{a0}'])
                    .to_lowercase()
            });
            let ours = heading
                .as_ref()
                .and_then(|heading| OURS.iter().position(|known| known == heading));
            if heading.is_some() {
                place = ours.filter(|place| *place < parts.len()).unwrap_or(0);
            }
            if ours.is_none() {
                parts[place].extend([line, "\n"]);
            }
        }
        let [guidance, directions, reading] = parts;
        Self {
            guidance: guidance.trim().into(),
            directions: Direction::list(&directions),
            reading: reading.trim().into(),
        }
    }

    /// As [`Self::parse`], within the limits.
    fn read(text: &str) -> Result<Self> {
        if text.len() as u64 > MAX_PLAN_BYTES {
            return Err(Error::input(format!(
                "a plan may be at most {}",
                text::size(MAX_PLAN_BYTES)
            ))
            .hint("shorten it"));
        }
        let plan = Self::parse(text);
        if plan.directions.len() > MAX_DIRECTIONS {
            return Err(too_many(plan.directions.len()));
        }
        Ok(plan)
    }

    /// As it stands in a run's folder.
    pub fn of_run(home: &Home, run: &str) -> Result<Option<Self>> {
        let read = |text: String| {
            Self::read(&text).map_err(|error| error.at(home.repository(run).join(PLAN).display()))
        };
        home.plan(run)?.map(read).transpose()
    }

    /// Its file's text, if that could be read back. Guidance can hold a list of directions too.
    pub fn checked_text(&self) -> Result<String> {
        let text = hone_core::text::printable(&self.to_string());
        Self::read(&text).map(|_| text)
    }

    pub fn with_guidance(mut self, guidance: &[String]) -> Result<Self> {
        self.guide(guidance);
        self.checked_text().map(|_| self)
    }

    pub fn guide(&mut self, guidance: &[String]) {
        for words in guidance.iter().map(|words| words.trim()) {
            if !format!("\n{}\n", self.guidance).contains(&format!("\n{words}\n")) {
                self.guidance = format!("{}\n{words}", self.guidance).trim().into();
            }
        }
    }

    /// As [`Self::add`], but all of them or none.
    pub fn add_all(&mut self, directions: Vec<Direction>) -> Result<usize> {
        let titles = |list: &[Direction]| {
            HashSet::from_iter(list.iter().map(|it| it.title.to_ascii_lowercase()))
        };
        let new: HashSet<String> =
            titles(&Vec::from_iter(directions.iter().map(Direction::clipped)));
        let count = self.directions.len() + new.difference(&titles(&self.directions)).count();
        if count > MAX_DIRECTIONS {
            return Err(too_many(count));
        }
        Ok(self.add(directions))
    }

    /// Each goes before the first that promises less, while there is room. Those that the user gave
    /// no figure keep their places, and none is removed.
    pub fn add(&mut self, directions: impl IntoIterator<Item = Direction>) -> usize {
        let before = self.directions.len();
        for new in directions.into_iter().map(|direction| direction.clipped()) {
            if self.directions.len() < MAX_DIRECTIONS
                && self
                    .directions
                    .iter()
                    .all(|old| !old.title.eq_ignore_ascii_case(&new.title))
            {
                let place = self
                    .directions
                    .iter()
                    .position(|old| old.gain.is_some() && old.gain < new.gain);
                self.directions
                    .insert(place.unwrap_or(self.directions.len()), new);
            }
        }
        self.directions.len() - before
    }

    /// A kernel that is `speedup` times faster at one stroke is another kernel. What the old one's
    /// profile or a rival promised, and this has nearly given, is no longer there to gain.
    pub fn drop_overtaken(&mut self, speedup: f64) {
        self.directions.retain(|Direction { gain, why, .. }| {
            let is_of_its_time = [FROM_THE_PROFILE, FROM_A_RIVAL]
                .iter()
                .any(|reason| why.starts_with(reason));
            !(is_of_its_time && gain.is_some_and(|gain| speedup >= (0.9 * gain).max(1.5)))
        });
    }
}

fn too_many(count: usize) -> Error {
    Error::input(format!(
        "a plan may have at most {MAX_DIRECTIONS} directions, and this makes {count}"
    ))
    .hint("keep the most promising ones")
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let reading = if self.reading.is_empty() {
            String::new()
        } else {
            format!("## Reading\n{}\n\n", self.reading)
        };
        write!(
            f,
            "# Plan\n{ADVICE}\n\n{reading}## Guidance\n{}\n\n## Directions\n",
            self.guidance
        )?;
        for (place, direction) in self.directions.iter().enumerate() {
            writeln!(f, "{}. {direction}", place + 1)?;
            if !direction.why.is_empty() {
                writeln!(f, "   {}", direction.why)?;
            }
        }
        Ok(())
    }
}

impl Session<'_> {
    pub(crate) fn plan(&self) -> Result<Plan> {
        let Some(text) = self.run.plan()? else {
            return Ok(Plan::default());
        };
        Plan::read(&text).map_err(|error| error.at(self.run.folder().join(PLAN).display()))
    }

    pub(crate) fn revise_plan<T>(
        &self,
        why: &str,
        revise: impl FnOnce(&mut Plan) -> T,
    ) -> Result<T> {
        let mut plan = self.plan()?;
        let (before, revised) = (plan.clone(), revise(&mut plan));
        if plan != before {
            self.run.set_plan(&plan.checked_text()?, why)?;
        }
        Ok(revised)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_reads_back_as_it_was_written_and_keeps_a_users_words() {
        let mut plan = Plan::parse(
            "No atomics.\n## directions:\n- Mine\n* Tile it (+20%): for reuse\n\tand more\n## \
             Notes\nBe brief.",
        );
        assert_eq!(plan.guidance, "No atomics.\n## Notes\nBe brief.");
        assert_eq!(
            plan.directions[1],
            Direction::new("Tile it", 1.2, "for reuse and more")
        );
        assert_eq!(
            plan.add(Direction::list("1. Use f(x) (2×)\n2. tile it (9x)")),
            1
        );
        assert_eq!(
            Vec::from_iter(plan.directions.iter().map(|direction| &direction.title)),
            ["Mine", "Use f(x)", "Tile it"]
        );
        assert_eq!(Plan::parse(&plan.to_string()), plan);
    }

    #[test]
    fn a_leading_point_counts_and_guidance_within_other_guidance_is_kept() {
        let gains = Direction::list("- a (.9x)\n- b (ca.2x)")
            .into_iter()
            .map(|direction| direction.gain);
        assert_eq!(Vec::from_iter(gains), [Some(0.9), Some(2.0)]);
        let mut plan = Plan::default();
        plan.guide(&["Do not use atomics", "use atomics", "use atomics", ""].map(String::from));
        assert_eq!(plan.guidance, "Do not use atomics\nuse atomics");
    }

    #[test]
    fn a_leap_drops_what_the_old_kernel_promised_and_nothing_of_the_users() {
        let left = |speedup| {
            let mut plan = Plan::parse(&format!(
                "## Directions\n- Match it (9x) {FROM_A_RIVAL}\n- Fuse (3x) {FROM_THE_PROFILE} 12 \
                 launches\n- Widen (1.1x) {FROM_THE_PROFILE} narrow loads\n- Mine (1.2x)"
            ));
            plan.drop_overtaken(speedup);
            text::join(
                plan.directions.iter().map(|direction| &direction.title),
                ", ",
            )
        };
        assert_eq!(
            [1.2, 2.8, 8.9].map(left),
            ["Match it, Fuse, Widen, Mine", "Match it, Mine", "Mine"]
        );
    }
}
