//! Says what is wrong with an output, so that the kernel's author can fix it.

use hone_core::accuracy::{Criterion, MismatchedElements, Violation};
use hone_core::pattern::WrongOutput;
use hone_core::task::{Arg, Role, Tensor};
use hone_core::ties::{BrokenInvariant, Invariant};
use hone_core::{Dtype, Result, text};
use hone_device::Device;
use hone_device::ops::{Against, View};

use crate::reference::{Expected, ExpectedOutput};

/// A pattern is looked for in this many leading elements.
const MAX_PATTERN_ELEMENTS: usize = 1 << 20;

/// For example, `y[3, 7] is 0.5 and should be 0.25`.
pub fn wrong_element(
    device: &Device,
    output: &Arg,
    actual: View,
    right: View,
    index: usize,
) -> Result<String> {
    let actual = device.format_element(actual, index, output.dtype)?;
    let right = device.format_element(right, index, output.dtype)?;
    Ok(format!(
        "{} is {actual} and should be {right}",
        element_name(output, index)
    ))
}

/// For example, `y[3, 7]`.
fn element_name(output: &Arg, index: usize) -> String {
    match output.tensor() {
        Some(tensor) if !tensor.valid.is_empty() => {
            let coordinates = Tensor::coordinates(&tensor.valid, index);
            format!("{}[{}]", output.name, text::join(coordinates, ", "))
        }
        _ => output.name.clone(),
    }
}

/// One output of a call, and how it breaks the error rule.
pub struct FailedOutput<'a> {
    pub expected: &'a Expected,
    pub output: &'a ExpectedOutput,
    pub actual: View<'a>,
    pub violation: Violation,
}

/// What the wrong elements of an output have in common.
struct Pattern {
    first_wrong: Option<usize>,
    location: Option<String>,
    symptom: Option<String>,
}

impl FailedOutput<'_> {
    /// The reason that the verdict gives.
    pub fn reason(&self) -> Result<String> {
        let name = &self.arg().name;
        let case = self.expected.inputs.case.description();
        match self.violation {
            Violation::Mismatched(found) if found.unwritten == found.count => {
                Ok(format!("{}, on {case}", self.never_written(found)?))
            }
            Violation::Mismatched(MismatchedElements { count, first, .. }) => {
                let pattern = self.pattern()?;
                let element = self.wrong_element(first)?;
                let all = self.actual.count();
                Ok(format!(
                    "{element}; {count} of the {all} elements of `{name}` do not match, on \
                     {case}{}",
                    pattern.line()
                ))
            }
            Violation::Inaccurate { score, index } => {
                let pattern = self.pattern()?;
                let element = self.wrong_element(pattern.first_wrong.unwrap_or(index))?;
                let score = if score < 1e5 {
                    format!("{score:.1}")
                } else {
                    format!("{score:.1e}")
                };
                Ok(format!(
                    "{element}; at worst `{name}` has {score} times the error of honest rounding, \
                     where {} is allowed, on {case}{}",
                    self.output.limit,
                    pattern.line()
                ))
            }
            Violation::Inconsistent(broken) => Ok(format!(
                "{} along axis {}, which is no answer to a tie, on {case}",
                self.broken_invariant(broken)?,
                broken.axis
            )),
            Violation::Biased => Ok(format!(
                "the codes of `{name}` are biased in one direction, as when they are truncated and \
                 not rounded, on {case}"
            )),
        }
    }

    fn arg(&self) -> &Arg {
        self.expected.arg(self.output)
    }

    fn device(&self) -> &Device {
        &self.expected.inputs.device
    }

    fn wrong_element(&self, index: usize) -> Result<String> {
        wrong_element(
            self.device(),
            self.arg(),
            self.actual,
            self.output.truth.view(),
            index,
        )
    }

    fn never_written(
        &self,
        MismatchedElements { count, first, .. }: MismatchedElements,
    ) -> Result<String> {
        let arg = self.arg();
        let all = self.actual.count();
        let which = match self.pattern()?.location {
            Some(location) if count < all => format!(", {location},"),
            _ => String::new(),
        };
        Ok(format!(
            "{count} of the {all} elements of `{}`{which} were never written, or come from memory \
             outside the inputs; the first is {}, which should be {}",
            arg.name,
            element_name(arg, first),
            self.device()
                .format_element(self.output.truth.view(), first, arg.dtype)?,
        ))
    }

    fn broken_invariant(&self, broken: BrokenInvariant) -> Result<String> {
        let element = element_name(self.arg(), broken.index);
        match broken.invariant {
            Invariant::Distinct => {
                let value =
                    self.device()
                        .format_element(self.actual, broken.index, self.arg().dtype)?;
                Ok(format!("{element} names the index {value} a second time"))
            }
            Invariant::Sum => Ok(format!(
                "the elements from {element} do not have the reference's sum"
            )),
        }
    }

    fn pattern(&self) -> Result<Pattern> {
        let device = self.device();
        let actual = device.values(self.actual.first(MAX_PATTERN_ELEMENTS))?;
        let truth = device.values(self.output.truth.view().first(MAX_PATTERN_ELEMENTS))?;
        let slack = self.output.jump_slack(actual.len(), device)?;
        let is_wrong =
            |&index: &usize| self.is_wrong(index, actual[index], truth[index], slack[index]);
        let wrong = Vec::from_iter((0..actual.len()).filter(is_wrong));
        let output = WrongOutput {
            shape: &self.expected.tensor(self.output).valid,
            actual: &actual,
            truth: &truth,
            wrong: &wrong,
            precision: self.expected.inputs.workload().precision,
        };
        Ok(Pattern {
            first_wrong: wrong.first().copied(),
            location: output.location(),
            symptom: self.known_cause()?.or_else(|| output.symptom()),
        })
    }

    /// Whether the pattern should include the element at `index`.
    fn is_wrong(&self, index: usize, actual: f64, truth: f64, jump_slack: f64) -> bool {
        if !actual.is_finite() || !truth.is_finite() {
            return actual != truth && !(actual.is_nan() && truth.is_nan());
        }
        // A floating output mismatches only where one side is not finite.
        if matches!(self.violation, Violation::Mismatched(_)) && self.arg().dtype.is_float() {
            return false;
        }
        let mut tolerance = self.output.noise_floors.tolerance(index, self.output.limit);
        if self.output.criterion == Criterion::Fp8 {
            tolerance += fp8_half_ulp(truth, self.arg().dtype);
        }
        (actual - truth).abs() > tolerance + jump_slack
    }

    /// A cause that says more than the wrong values could.
    fn known_cause(&self) -> Result<Option<String>> {
        let inputs = &self.expected.inputs;
        let workload = inputs.workload();
        if let Some(hint) = inputs.case.family.hint_with_weights
            && workload
                .inputs()
                .any(|(index, ..)| workload.is_weight(index))
        {
            return Ok(Some(hint.into()));
        }
        let tensor = self.expected.tensor(self.output);
        if tensor.role == Role::InOut && tensor.valid == tensor.shape {
            let before = Against::Bits(inputs.elements(self.output.index));
            if self.device().mismatches(self.actual, before)?.is_none() {
                return Ok(Some(format!("`{}` was never updated", self.arg().name)));
            }
        }
        Ok(None)
    }
}

impl Pattern {
    /// A line to append to a reason. It is empty if there is no pattern.
    fn line(&self) -> String {
        let location = self
            .location
            .iter()
            .map(|location| format!("wrong in {location}"));
        let parts = text::join(location.chain(self.symptom.clone()), "; ");
        if parts.is_empty() {
            parts
        } else {
            format!("\npattern: {parts}")
        }
    }
}

fn fp8_half_ulp(value: f64, dtype: Dtype) -> f64 {
    let steps_per_binade = if dtype == Dtype::Fp8E4m3 { 8.0 } else { 4.0 };
    let binade = value.abs().max(1.0 / 64.0).log2().floor().exp2();
    binade / steps_per_binade / 2.0
}
