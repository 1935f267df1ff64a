//! Putting a name to what is wrong with an output: where its wrong elements lie, and how they are
//! wrong.

use crate::task::Tensor;
use crate::{Precision, text};

/// A leading part of an output, in row-major order.
pub struct Sample<'a> {
    /// Of the whole output.
    pub shape: &'a [usize],
    pub actual: &'a [f64],
    pub truth: &'a [f64],
    /// The places of the wrong elements, in order. There is one at least.
    pub wrong: &'a [usize],
    pub precision: Precision,
}

impl Sample<'_> {
    /// Such as "the last 3 elements of each row", if they are just those.
    pub fn place(&self) -> Option<String> {
        let (steps, rank) = (Tensor::row_major(self.shape), self.shape.len());
        // A part of an output says nothing of its end, but may hold many whole rows.
        let is_whole = self.actual.len() == self.shape.iter().product::<usize>();
        if self.wrong.len() == self.actual.len() {
            return is_whole.then(|| "all elements".into());
        }
        let is_seen = |axis: usize| is_whole || (axis > 0 && axis + 1 == rank);
        (0..rank)
            .rev()
            .filter(|&axis| self.shape[axis] > 1 && is_seen(axis))
            .find_map(|axis| {
                let along = |index: usize| index / steps[axis] % self.shape[axis];
                let mut hit = vec![false; self.shape[axis].min(self.actual.len())];
                self.wrong
                    .iter()
                    .for_each(|&index| hit[along(index)] = true);
                // A few may be right by chance.
                let covered = (0..self.actual.len())
                    .filter(|&index| hit[along(index)])
                    .count();
                let hit = Vec::from_iter((0..hit.len()).filter(|&at| hit[at]));
                (10 * self.wrong.len() >= 9 * covered && hit.len() < self.shape[axis])
                    .then(|| self.name(axis, &hit))?
            })
    }

    fn name(&self, axis: usize, hit: &[usize]) -> Option<String> {
        let (noun, within) = match (self.shape.len() - axis, self.shape.len()) {
            (1, 1) => ("element", String::new()),
            (1, _) => ("element", " of each row".into()),
            (2, 2) => ("row", String::new()),
            _ => ("slice", format!(" along axis {axis}")),
        };
        let (first, last, count) = (hit[0], hit[hit.len() - 1], hit.len());
        let some = if count == 1 {
            noun.to_owned()
        } else {
            text::count(count, noun)
        };
        let gap = hit.get(1).map_or(1, |second| second - first);
        let named = match gap {
            _ if hit.windows(2).any(|pair| pair[1] - pair[0] != gap) => return None,
            1 if last + 1 == self.shape[axis] => format!("the last {some}"),
            1 if first == 0 => format!("the first {some}"),
            1 if count == 1 => format!("{noun} {first}"),
            1 => format!("{noun}s {first} to {last}"),
            _ if count > 2 => format!("{noun}s {first}, {} and so on in steps of {gap}", hit[1]),
            _ => return None,
        };
        Some(named + &within)
    }

    /// Such as "they are zero".
    pub fn nature(&self) -> Option<String> {
        let pairs = || {
            self.wrong
                .iter()
                .map(|&index| (self.actual[index], self.truth[index]))
        };
        let all = |holds: fn(f64) -> bool| pairs().all(|(actual, _)| holds(actual));
        if all(|actual| actual == 0.0) {
            return Some("the wrong values are all zero".into());
        }
        if !all(f64::is_finite) {
            let cause = "the wrong values are not finite, as after an overflow, 0/0 or a read \
                         outside the inputs";
            return all(|actual| !actual.is_finite()).then(|| cause.into());
        }
        let total = |of: &dyn Fn(f64, f64) -> f64| {
            pairs()
                .map(|(actual, truth)| of(actual, truth))
                .sum::<f64>()
        };
        let (count, error) = (
            self.wrong.len() as f64,
            total(&|actual, truth| (actual - truth).powi(2)),
        );
        let factor = total(&|actual, truth| actual * truth) / total(&|_, truth| truth * truth);
        let offset = total(&|actual, truth| actual - truth) / count;
        let explains = |rest: f64| count >= 8.0 && rest < error / 100.0;
        let squares = |values: &mut dyn Iterator<Item = f64>| {
            values.filter(|x| x.is_finite()).map(|x| x * x).sum::<f64>()
        };
        let relative = (error / squares(&mut self.truth.iter().copied())).sqrt();
        // Truncation moves every value towards zero, and so does most of its harm as a factor.
        let truncated = self
            .narrower_format(1.0 - factor, 0.3)
            .filter(|_| 1.0 - factor > relative / 2.0);
        if explains(total(&|actual, truth| (actual - factor * truth).powi(2))) {
            let cause = truncated
                .map(|name| format!(", as when operands are truncated to {name}"))
                .unwrap_or_default();
            return Some(format!(
                "each is {:?} times what it should be{cause}",
                factor as f32
            ));
        }
        if explains(total(&|actual, truth| (actual - truth - offset).powi(2))) {
            return Some(format!("each is out by {:?}", offset as f32));
        }
        match truncated {
            Some(name) => Some(format!("the error is the size of {name} truncation")),
            None => self
                .narrower_format(relative, 0.1)
                .map(|name| format!("the error is the size of {name} rounding")),
        }
    }

    /// The finest format, of those that the task does not allow, whose unit roundoff would explain
    /// a `relative` error. Rounding gives about 0.4 of it for each operand, and truncation 0.7.
    fn narrower_format(&self, relative: f64, min_roundoffs: f64) -> Option<&'static str> {
        const MAX_ROUNDOFFS: f64 = 2.4;
        let formats = [
            (Precision::Fp32.unit_roundoff(), "fp32"),
            (Precision::Fp16.unit_roundoff(), "fp16 or tf32"),
            (Precision::Bf16.unit_roundoff(), "bf16"),
            (1.0 / 16.0, "fp8"),
        ];
        // Rounding spares few elements.
        let is_spread = 2 * self.wrong.len() > self.actual.len();
        let fits = |unit: f64| {
            unit > self.precision.unit_roundoff()
                && (min_roundoffs..MAX_ROUNDOFFS).contains(&(relative / unit))
        };
        formats
            .into_iter()
            .find(|(unit, _)| is_spread && fits(*unit))
            .map(|(_, name)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(shape: &[usize], spoil: fn(usize, f64) -> f64) -> [String; 2] {
        let truth = Vec::from_iter(
            (0..shape.iter().product()).map(|index: usize| (index as f64).sin() + 2.0),
        );
        let actual = Vec::from_iter(
            truth
                .iter()
                .enumerate()
                .map(|(index, value)| spoil(index, *value)),
        );
        let wrong = Vec::from_iter((0..truth.len()).filter(|&index| actual[index] != truth[index]));
        let sample = Sample {
            shape,
            actual: &actual,
            truth: &truth,
            wrong: &wrong,
            precision: Precision::Fp32,
        };
        [sample.place(), sample.nature()].map(Option::unwrap_or_default)
    }

    #[test]
    fn the_usual_mistakes_are_named() {
        let tails = told(&[5, 19], |index, x| if index % 19 >= 16 { 0.0 } else { x });
        assert_eq!(
            tails,
            [
                "the last 3 elements of each row",
                "the wrong values are all zero"
            ]
        );
        let one_row = told(&[5, 19], |index, x| if index / 19 == 2 { -x } else { x });
        assert_eq!(one_row, ["row 2", "each is -1.0 times what it should be"]);
        let lanes = told(
            &[256],
            |index, x| if index % 32 == 31 { x + 0.5 } else { x },
        );
        assert_eq!(
            lanes,
            [
                "elements 31, 63 and so on in steps of 32",
                "each is out by 0.5"
            ]
        );
        let rounded = told(&[256], |_, x| {
            f64::from(f32::from_bits(((x as f32).to_bits() + 0x1000) & !0x1fff))
        });
        assert_eq!(rounded[1], "the error is the size of fp16 or tf32 rounding");
        let truncated = told(&[256], |index, x| {
            let operands = [x as f32, 1.0 + index as f32 / 257.0];
            let [a, b] =
                operands.map(|operand| f64::from(f32::from_bits(operand.to_bits() & !0x1fff)));
            a * b / f64::from(operands[1])
        });
        assert_eq!(
            truncated[1],
            "the error is the size of fp16 or tf32 truncation"
        );
        let part = |shape| Sample {
            shape,
            actual: &[0.0; 8],
            truth: &[],
            wrong: &[3, 7],
            precision: Precision::Fp32,
        };
        assert_eq!(
            part(&[9, 4]).place().unwrap(),
            "the last element of each row"
        );
        assert_eq!(part(&[9, 4, 1]).place(), None);
        assert_eq!(
            told(&[9, 9], |index, x| if index % 10 == 0 { x * x } else { x }),
            ["", ""]
        );
    }
}
