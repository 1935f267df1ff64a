//! Saying what is wrong with an output, so that whoever wrote the kernel can mend it.

use hone_core::accuracy::{Mismatches, Miss, Standard};
use hone_core::pattern::Sample;
use hone_core::task::{Arg, Role, Tensor};
use hone_core::ties::{Breach, Invariant};
use hone_core::{Dtype, Family, Result, text};
use hone_device::ops::{Against, View};

use crate::reference::{Expected, Output};
use crate::testbed::{Problem, Testbed};

/// A pattern is looked for among so many leading elements.
const MAX_ELEMENTS: usize = 1 << 20;

/// `y[3, 7] is 0.5 and should be 0.25`.
pub fn element(
    testbed: &Testbed,
    arg: &Arg,
    [actual, right]: [View; 2],
    extents: &[usize],
    index: usize,
) -> Result<String> {
    let (got, truth) = (
        testbed.device.spelling(actual, index, arg.dtype)?,
        testbed.device.spelling(right, index, arg.dtype)?,
    );
    Ok(format!(
        "{} is {got} and should be {truth}",
        place(arg, extents, index)
    ))
}

fn place(arg: &Arg, extents: &[usize], index: usize) -> String {
    match extents {
        [] => arg.name.clone(),
        _ => format!(
            "{}[{}]",
            arg.name,
            text::join(Tensor::coordinates(extents, index), ", ")
        ),
    }
}

pub fn miss(
    testbed: &Testbed,
    slot: usize,
    expected: &Expected,
    output: &Output,
    miss: Miss,
) -> Result<String> {
    let case = &expected.inputs.case;
    let Problem {
        workload, layout, ..
    } = &*case.problem;
    let (arg, occasion) = (&workload.args[output.index], case.described());
    let (actual, truth) = (
        layout.valid(&testbed.slots, slot, output.index),
        output.truth.view(),
    );
    let tensor = arg.tensor().expect("an output is a tensor");
    let (name, all, extents) = (&arg.name, actual.count(), &tensor.valid[..]);

    let [got, right] = [actual, truth].map(|view| testbed.device.values(view.first(MAX_ELEMENTS)));
    let (got, right) = (got?, right?);
    let slack = output.slack(got.len(), &testbed.device)?;
    let is_wrong = |&index: &usize| {
        let (got, right) = (got[index], right[index]);
        let half_ulp = |steps: f64| right.abs().max(1.0 / 64.0).log2().floor().exp2() / steps / 2.0;
        let rounding = match (output.standard, arg.dtype) {
            (Standard::Fp8, Dtype::Fp8E4m3) => half_ulp(8.0),
            (Standard::Fp8, _) => half_ulp(4.0),
            _ => 0.0,
        };
        match (got.is_finite() && right.is_finite(), miss) {
            (true, Miss::Mismatched(_)) if arg.dtype.is_float() => false,
            (true, _) => {
                (got - right).abs()
                    > output.noise_floors.tolerance(index, output.limit) + rounding + slack[index]
            }
            (false, _) => got != right && !(got.is_nan() && right.is_nan()),
        }
    };
    let wrong = Vec::from_iter((0..got.len()).filter(is_wrong));
    let sample = Sample {
        shape: extents,
        actual: &got,
        truth: &right,
        wrong: &wrong,
        precision: workload.precision,
    };
    let (whereabouts, mut nature) = if wrong.is_empty() {
        (None, None)
    } else {
        (sample.place(), sample.nature())
    };
    if tensor.role == Role::InOut && tensor.valid == tensor.shape {
        let changes = testbed.device.measure(
            actual,
            Against::Bits(expected.inputs.elements(output.index)),
        )?;
        nature = Mismatches::among(&changes)
            .map_or(Some(format!("`{name}` was never updated")), |_| nature);
    }

    let what = match miss {
        Miss::Mismatched(Mismatches {
            count,
            unwritten,
            first,
        }) if unwritten == count => {
            let which = whereabouts
                .map(|place| format!(", {place},"))
                .filter(|_| count < all)
                .unwrap_or_default();
            return Ok(format!(
                "{count} of the {all} elements of `{name}`{which} were never written, or come \
                 from memory outside the inputs; the first is {}, which should be {}, on \
                 {occasion}",
                place(arg, extents, first),
                testbed.device.spelling(truth, first, arg.dtype)?,
            ));
        }
        Miss::Mismatched(Mismatches { count, first, .. }) => {
            let element = element(testbed, arg, [actual, truth], extents, first)?;
            format!("{element}; {count} of the {all} elements of `{name}` do not match")
        }
        Miss::Inaccurate { score, index } => {
            let element = element(
                testbed,
                arg,
                [actual, truth],
                extents,
                wrong.first().copied().unwrap_or(index),
            )?;
            let score = if score < 1e5 {
                format!("{score:.1}")
            } else {
                format!("{score:.1e}")
            };
            format!(
                "{element}; at worst `{name}` has {score} times the error of honest rounding, \
                 where {} is allowed",
                output.limit
            )
        }
        Miss::Inconsistent(Breach {
            invariant,
            axis,
            index,
        }) => {
            let place = place(arg, extents, index);
            let what = match invariant {
                Invariant::Distinct => {
                    format!(
                        "{place} names the index {} a second time",
                        testbed.device.spelling(actual, index, arg.dtype)?
                    )
                }
                Invariant::Sum => {
                    format!("the elements from {place} do not have the reference's sum")
                }
            };
            return Ok(format!(
                "{what} along axis {axis}, which is no answer to a tie, on {occasion}"
            ));
        }
        Miss::Biased => {
            return Ok(format!(
                "the codes of `{name}` lean one way, as when they are truncated and not rounded, \
                 on {occasion}"
            ));
        }
    };
    let has_weights = workload
        .inputs()
        .any(|(index, ..)| workload.is_weight(index));
    if case.family == Family::Randomised && has_weights {
        nature = Some(
            "a weight that starts as ones or zeros is ignored; to rename or pack one, create it \
             with the reference's size and initial values"
                .into(),
        );
    }
    let pattern = text::join(
        whereabouts
            .map(|place| format!("wrong in {place}"))
            .into_iter()
            .chain(nature),
        "; ",
    );
    Ok(format!(
        "{what}, on {occasion}{}{pattern}",
        if pattern.is_empty() {
            ""
        } else {
            "\npattern: "
        }
    ))
}
