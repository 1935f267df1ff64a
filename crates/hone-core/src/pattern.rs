//! Describes the pattern in a wrong output: where its wrong elements lie, and how they are wrong.

use crate::task::Tensor;
use crate::{Precision, text};

/// The leading elements of a wrong output, in row-major order.
pub struct WrongOutput<'a> {
    /// The shape of the whole output.
    pub shape: &'a [usize],
    pub actual: &'a [f64],
    pub truth: &'a [f64],
    /// The indices of the wrong elements, in order.
    pub wrong: &'a [usize],
    pub precision: Precision,
}

impl WrongOutput<'_> {
    /// Where the wrong elements lie, such as "the last 3 elements of each row".
    pub fn location(&self) -> Option<String> {
        if self.wrong.is_empty() {
            return None;
        }
        let is_whole = self.actual.len() == self.shape.iter().product::<usize>();
        if self.wrong.len() == self.actual.len() {
            return is_whole.then(|| "all elements".into());
        }
        // A leading part says nothing of the outer axes' ends, but may hold many whole rows.
        let rank = self.shape.len();
        let is_visible = |axis: usize| is_whole || (axis > 0 && axis + 1 == rank);
        (0..rank)
            .rev()
            .filter(|&axis| self.shape[axis] > 1 && is_visible(axis))
            .find_map(|axis| self.name_slices(axis, &self.wrong_slices(axis)?))
    }

    /// The positions along `axis` of the slices that are wrong, if the others are right.
    fn wrong_slices(&self, axis: usize) -> Option<Vec<usize>> {
        let extent = self.shape[axis];
        let step = Tensor::row_major(self.shape)[axis];
        let slice_of = |index: usize| index / step % extent;
        let mut is_wrong = vec![false; extent.min(self.actual.len())];
        for &index in self.wrong {
            is_wrong[slice_of(index)] = true;
        }
        let covered = (0..self.actual.len())
            .filter(|&index| is_wrong[slice_of(index)])
            .count();
        let slices = Vec::from_iter((0..is_wrong.len()).filter(|&slice| is_wrong[slice]));
        // A few elements of a wrong slice may be right by chance.
        let are_mostly_wrong = 10 * self.wrong.len() >= 9 * covered;
        (are_mostly_wrong && slices.len() < extent).then_some(slices)
    }

    /// Names `slices` if they are evenly spaced.
    fn name_slices(&self, axis: usize, slices: &[usize]) -> Option<String> {
        let gap = slices.get(1).map_or(1, |second| second - slices[0]);
        if slices.windows(2).any(|pair| pair[1] - pair[0] != gap) {
            return None;
        }
        let rank = self.shape.len();
        let (noun, within) = match (rank - axis, rank) {
            (1, 1) => ("element", String::new()),
            (1, _) => ("element", " of each row".into()),
            (2, 2) => ("row", String::new()),
            _ => ("slice", format!(" along axis {axis}")),
        };
        let count = slices.len();
        let first = slices[0];
        let last = slices[count - 1];
        let some = if count == 1 {
            noun.to_owned()
        } else {
            text::count(count, noun)
        };
        let named = match gap {
            1 if last + 1 == self.shape[axis] => format!("the last {some}"),
            1 if first == 0 => format!("the first {some}"),
            1 if count == 1 => format!("{noun} {first}"),
            1 => format!("{noun}s {first} to {last}"),
            _ if count > 2 => {
                format!("{noun}s {first}, {} and so on in steps of {gap}", slices[1])
            }
            _ => return None,
        };
        Some(named + &within)
    }

    /// How the wrong elements are wrong, such as "each is out by 0.5".
    pub fn symptom(&self) -> Option<String> {
        if self.wrong.is_empty() {
            return None;
        }
        let all = |holds: fn(f64) -> bool| self.wrong.iter().all(|&at| holds(self.actual[at]));
        if all(|actual| actual == 0.0) {
            Some("the wrong values are all zero".into())
        } else if all(|actual| !actual.is_finite()) {
            let symptom = "the wrong values are not finite, as after an overflow, 0/0 or a read \
                           outside the inputs";
            Some(symptom.into())
        } else if all(f64::is_finite) {
            self.fit_error()
        } else {
            None
        }
    }

    /// Tries to explain finite errors as a factor, an offset, or the use of a narrower format.
    fn fit_error(&self) -> Option<String> {
        let count = self.wrong.len() as f64;
        let squared_error = self.sum(|actual, truth| (actual - truth).powi(2));
        let is_good_fit = |residual: f64| count >= 8.0 && residual < squared_error / 100.0;
        let finite_truths = self.truth.iter().filter(|truth| truth.is_finite());
        let squared_truth: f64 = finite_truths.map(|truth| truth * truth).sum();
        let relative_error = (squared_error / squared_truth).sqrt();

        let factor = self.sum(|actual, truth| actual * truth) / self.sum(|_, truth| truth * truth);
        // Truncation moves every value towards zero, so most of its error shows as a factor.
        let shrinkage = 1.0 - factor;
        let truncated_to = self
            .narrower_format(shrinkage, 0.3)
            .filter(|_| shrinkage > relative_error / 2.0);
        if is_good_fit(self.sum(|actual, truth| (actual - factor * truth).powi(2))) {
            let mut symptom = format!("each is {:?} times what it should be", factor as f32);
            if let Some(format) = truncated_to {
                symptom += &format!(", as when operands are truncated to {format}");
            }
            return Some(symptom);
        }

        let offset = self.sum(|actual, truth| actual - truth) / count;
        if is_good_fit(self.sum(|actual, truth| (actual - truth - offset).powi(2))) {
            return Some(format!("each is out by {:?}", offset as f32));
        }
        if let Some(format) = truncated_to {
            return Some(format!("the error is the size of {format} truncation"));
        }
        let rounded_to = self.narrower_format(relative_error, 0.1)?;
        Some(format!("the error is the size of {rounded_to} rounding"))
    }

    /// The sum of `term(actual, truth)` over the wrong elements.
    fn sum(&self, term: impl Fn(f64, f64) -> f64) -> f64 {
        self.wrong
            .iter()
            .map(|&at| term(self.actual[at], self.truth[at]))
            .sum()
    }

    /// The finest format, of those that the task does not allow, whose unit roundoff would explain
    /// a `relative` error. Rounding gives about 0.4 of it for each operand, and truncation 0.7.
    fn narrower_format(&self, relative: f64, min_roundoffs: f64) -> Option<&'static str> {
        const MAX_ROUNDOFFS: f64 = 2.4;
        // A narrower format would have left few elements right.
        if 2 * self.wrong.len() <= self.actual.len() {
            return None;
        }
        let formats = [
            (Precision::Fp32.unit_roundoff(), "fp32"),
            (Precision::Fp16.unit_roundoff(), "fp16 or tf32"),
            (Precision::Bf16.unit_roundoff(), "bf16"),
            (1.0 / 16.0, "fp8"),
        ];
        let (_, name) = formats.into_iter().find(|&(roundoff, _)| {
            roundoff > self.precision.unit_roundoff()
                && (min_roundoffs..MAX_ROUNDOFFS).contains(&(relative / roundoff))
        })?;
        Some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The location and the symptom of an output in which `spoil(index, truth)` stands.
    fn pattern(shape: &[usize], spoil: fn(usize, f64) -> f64) -> [String; 2] {
        let indices = 0..shape.iter().product::<usize>();
        let truth = Vec::from_iter(indices.clone().map(|at| (at as f64).sin() + 2.0));
        let actual = Vec::from_iter(indices.clone().map(|at| spoil(at, truth[at])));
        let wrong = Vec::from_iter(indices.filter(|&at| actual[at] != truth[at]));
        let output = WrongOutput {
            shape,
            actual: &actual,
            truth: &truth,
            wrong: &wrong,
            precision: Precision::Fp32,
        };
        [output.location(), output.symptom()].map(Option::unwrap_or_default)
    }

    fn truncated_to_tf32(value: f32) -> f64 {
        f32::from_bits(value.to_bits() & !0x1fff).into()
    }

    #[test]
    fn a_skipped_tail_is_named() {
        let [location, symptom] = pattern(&[5, 19], |at, x| if at % 19 >= 16 { 0.0 } else { x });
        assert_eq!(location, "the last 3 elements of each row");
        assert_eq!(symptom, "the wrong values are all zero");
    }

    #[test]
    fn a_scaled_row_is_named() {
        let [location, symptom] = pattern(&[5, 19], |at, x| if at / 19 == 2 { -x } else { x });
        assert_eq!(location, "row 2");
        assert_eq!(symptom, "each is -1.0 times what it should be");
    }

    #[test]
    fn an_offset_in_one_lane_is_named() {
        let [location, symptom] = pattern(&[256], |at, x| if at % 32 == 31 { x + 0.5 } else { x });
        assert_eq!(location, "elements 31, 63 and so on in steps of 32");
        assert_eq!(symptom, "each is out by 0.5");
    }

    #[test]
    fn rounding_is_told_from_truncation() {
        let [_, rounded] = pattern(&[256], |_, x| {
            truncated_to_tf32(f32::from_bits((x as f32).to_bits() + 0x1000))
        });
        assert_eq!(rounded, "the error is the size of fp16 or tf32 rounding");
        let [_, truncated] = pattern(&[256], |at, x| {
            let other = 1.0 + at as f32 / 257.0;
            truncated_to_tf32(x as f32) * truncated_to_tf32(other) / f64::from(other)
        });
        assert_eq!(
            truncated,
            "the error is the size of fp16 or tf32 truncation"
        );
    }

    #[test]
    fn a_leading_part_speaks_only_of_the_last_axis() {
        let part = |shape| WrongOutput {
            shape,
            actual: &[0.0; 8],
            truth: &[],
            wrong: &[3, 7],
            precision: Precision::Fp32,
        };
        assert_eq!(
            part(&[9, 4]).location().unwrap(),
            "the last element of each row"
        );
        assert_eq!(part(&[9, 4, 1]).location(), None);
    }

    #[test]
    fn scattered_errors_and_right_outputs_have_no_pattern() {
        let scattered = pattern(&[9, 9], |at, x| if at % 10 == 0 { x * x } else { x });
        assert_eq!(scattered, ["", ""]);
        assert_eq!(pattern(&[9, 9], |_, x| x), ["", ""]);
    }
}
