//! Tests of the checker's comparison on the CPU device. The reference and the kernel are Rust
//! functions, so no worker or compiler is needed.

use std::rc::Rc;
use std::sync::Arc;

use hone_core::task::{ArgKind, Role, Tensor, Values};
use hone_core::{Dtype, Error, Precision, Result, Task};
use hone_device::layout::Layout;
use hone_device::ops::{Fill, View};
use hone_device::{Buffer, Device};

use super::bits::SavedOutputs;
use super::comparison::OutputComparison;
use super::outputs;
use crate::inputs::{Family, InputDraw, Inputs, TestCase};
use crate::reference::perturbation::Perturbation;
use crate::reference::{
    AnswerCache, Expected, GroundTruth, ReferenceAnswer, RunReference, sensitivity,
};
use crate::sample::vector_task;
use crate::testbed::{Testbed, TestbedUse};

/// The indices of the sample task's arguments.
const X: usize = 0;
const Y: usize = 1;
const SEED: u64 = 11;

/// Computes `y` from `x`. Its result is rounded when it is stored.
type Function = fn(&[f64]) -> Vec<f64>;

struct FakeReference {
    function: Function,
    testbed: Rc<Testbed>,
    memory: Buffer,
    runs: usize,
    /// Replaces the first input, as a script does that ignores its seed.
    first_input: Option<f64>,
}

impl RunReference for FakeReference {
    fn make_inputs(&mut self, case: &TestCase) -> Result<Option<Inputs>> {
        let inputs = Inputs::draw(&self.testbed.task, &self.testbed.device, case.clone())?;
        if let Some(value) = self.first_input {
            let first = inputs.elements(X).first(1);
            inputs.device.write(first, Fill::Constant(value))?;
        }
        Ok(inputs.apply_family()?.then_some(inputs))
    }

    fn run(
        &mut self,
        inputs: &Inputs,
        real: Dtype,
        perturbation: Perturbation,
    ) -> Result<Vec<View<'_>>> {
        self.runs += 1;
        let layout = Layout::widened(inputs.workload(), real);
        perturbation.stage(inputs, &layout, &self.memory)?;
        let x = inputs.device.values(layout.elements(&self.memory, 0, X))?;
        let y = layout.valid(&self.memory, 0, Y);
        inputs.device.set_values(y, &(self.function)(&x))?;
        Ok(vec![y])
    }

    fn takes_tie_choices(&mut self, _: &Inputs) -> Result<bool> {
        Ok(false)
    }

    fn has_float64(&self) -> bool {
        true
    }

    fn name(&self) -> &'static str {
        "the reference"
    }
}

struct Fixture {
    truth: GroundTruth<FakeReference>,
    testbed: Rc<Testbed>,
}

impl Fixture {
    fn new(task: Task, function: Function) -> Self {
        let device = Rc::new(Device::cpu());
        let testbed = Rc::new(Testbed::new(Arc::new(task), device, TestbedUse::Checking).unwrap());
        let reference = FakeReference {
            function,
            testbed: Rc::clone(&testbed),
            memory: Buffer::cpu(1 << 20).unwrap(),
            runs: 0,
            first_input: None,
        };
        let truth = GroundTruth::new(reference, AnswerCache::new(&testbed.device));
        Self { truth, testbed }
    }

    fn case(&self, family: &str) -> TestCase {
        let family = Family::ALL.iter().find(|it| it.name == family).unwrap();
        TestCase::new(self.testbed.representative(), family, SEED)
    }

    fn answer(&mut self, family: &str) -> Result<ReferenceAnswer> {
        self.truth.answer(&self.case(family))
    }

    fn expected(&mut self, family: &str) -> Rc<Expected> {
        match self.answer(family).unwrap() {
            ReferenceAnswer::Expected(expected) => expected,
            _ => panic!("nothing is expected on {family}"),
        }
    }

    /// How many runs of the reference it takes to answer for these families, in order.
    fn runs_for(&mut self, families: &[&str]) -> usize {
        let before = self.truth.reference.runs;
        for family in families {
            self.expected(family);
        }
        self.truth.reference.runs - before
    }

    /// Stages the first slot, and writes what `kernel` gives to the start of `y`.
    fn call(&mut self, family: &str, kernel: Function) -> Rc<Expected> {
        let expected = self.expected(family);
        let inputs = &expected.inputs;
        self.testbed.stage_one_call(inputs).unwrap();
        let values = kernel(&inputs.device.values(inputs.elements(X)).unwrap());
        let y = self.testbed.output(&inputs.case.problem, 0, Y);
        inputs
            .device
            .set_values(y.first(values.len()), &values)
            .unwrap();
        expected
    }

    fn compare(&mut self, expected: &Expected) -> OutputComparison {
        outputs::compare(&mut self.truth, &self.testbed, 0, expected).unwrap()
    }

    fn judge(&mut self, family: &str, kernel: Function) -> OutputComparison {
        let expected = self.call(family, kernel);
        self.compare(&expected)
    }

    /// The families on which `kernel` is wrong.
    fn failing_families(&mut self, kernel: Function) -> Vec<&'static str> {
        let mut failing = Vec::new();
        for family in Family::ALL {
            let applies = matches!(self.answer(family.name), Ok(ReferenceAnswer::Expected(_)));
            if applies && !self.judge(family.name, kernel).is_clean() {
                failing.push(family.name);
            }
        }
        failing
    }

    /// Writes a zero at `offset` bytes from the start of the argument at `index`.
    fn write_near(&self, index: usize, offset: isize) {
        let start = self.testbed.representative().layout.offset(index);
        let at = start.checked_add_signed(offset).unwrap();
        let element = View::flat(&self.testbed.slots, at, Dtype::Fp32, 1);
        self.testbed
            .device
            .write(element, Fill::Constant(0.0))
            .unwrap();
    }
}

fn tensor(task: &mut Task, index: usize) -> &mut Tensor {
    match &mut task.workloads[0].args[index].kind {
        ArgKind::Tensor(tensor) => tensor,
        ArgKind::Scalar(_) => unreachable!("the sample task has only tensors"),
    }
}

fn reshape(tensor: &mut Tensor, shape: &[usize], strides: &[usize]) {
    tensor.shape = shape.to_vec();
    tensor.valid = shape.to_vec();
    tensor.strides = strides.to_vec();
}

fn each(x: &[f64], function: impl Fn(f64) -> f64) -> Vec<f64> {
    x.iter().copied().map(function).collect()
}

fn scale(x: &[f64]) -> Vec<f64> {
    each(x, |x| 1.7 * x)
}

fn scaling() -> Fixture {
    Fixture::new(vector_task(&[100]), scale)
}

#[track_caller]
fn assert_says(comparison: &OutputComparison, part: &str) {
    let reasons = Vec::from_iter(comparison.mismatches.iter().map(|it| &it.reason));
    assert!(
        matches!(reasons[..], [reason] if reason.contains(part)),
        "{reasons:?}"
    );
}

#[test]
fn a_kernel_that_rounds_in_fp32_passes_every_family() {
    let in_fp32 = |x: &[f64]| each(x, |x| (1.7f32 * x as f32).into());
    assert_eq!(scaling().failing_families(in_fp32), [""; 0]);
}

#[test]
fn a_kernel_that_computes_in_a_narrower_type_is_wrong_and_is_told_so() {
    let through_tf32 = |x: &[f64]| {
        each(&scale(x), |y| {
            f32::from_bits(((y as f32).to_bits() + 0x1000) & !0x1fff).into()
        })
    };
    let comparison = scaling().judge("own", through_tf32);
    assert!(comparison.has_gross_mismatch());
    assert_says(&comparison, "the size of fp16 or tf32 rounding");
}

#[test]
fn an_error_a_little_over_the_limit_is_marginal() {
    let comparison = scaling().judge("own", |x| each(x, |x| 1.700_005 * x));
    assert_says(&comparison, "where 16 is allowed");
    assert!(!comparison.has_gross_mismatch());
    assert!(comparison.check.score > 16.0);
}

#[test]
fn a_skipped_tail_is_named_as_unwritten() {
    let comparison = scaling().judge("own", |x| scale(&x[..96]));
    assert_says(
        &comparison,
        "4 of the 100 elements of `y`, the last 4 elements, were never written",
    );
}

#[test]
fn only_the_valid_part_of_an_output_is_compared() {
    let mut task = vector_task(&[100]);
    tensor(&mut task, Y).valid = vec![96];
    let mut fixture = Fixture::new(task, |x| scale(&x[..96]));
    assert!(fixture.judge("own", |x| scale(&x[..96])).is_clean());
}

#[test]
fn stray_writes_are_found_on_both_kinds_of_guard_band() {
    let strays = [
        (X, 0, "the input `x` was overwritten in 1 element"),
        (X, -4, "memory before the start of `x` was written"),
        (Y, -4, "memory before the start of `y` was written"),
        (Y, 400, "memory past the end of `y` was written"),
    ];
    let mut fixture = scaling();
    for family in ["own", "centred"] {
        for (index, offset, reason) in strays {
            let expected = fixture.call(family, scale);
            fixture.write_near(index, offset);
            assert_says(&fixture.compare(&expected), reason);
        }
    }
}

#[test]
fn a_write_between_the_elements_of_a_strided_output_is_found() {
    let mut task = vector_task(&[100]);
    reshape(tensor(&mut task, Y), &[100], &[2]);
    let mut fixture = Fixture::new(task, scale);
    let expected = fixture.call("own", scale);
    assert!(fixture.compare(&expected).is_clean());
    fixture.write_near(Y, 4);
    assert_says(&fixture.compare(&expected), "which its strides skip");
}

#[test]
fn an_output_that_should_be_updated_in_place_and_is_not_is_named() {
    let mut task = vector_task(&[100]);
    let y = tensor(&mut task, Y);
    y.role = Role::InOut;
    y.values = Some(Values::Constant(3.0));
    let comparison = Fixture::new(task, scale).judge("own", |_| Vec::new());
    assert_says(&comparison, "`y` was never updated");
}

#[test]
fn input_families_expose_mistakes_that_the_tasks_own_inputs_hide() {
    fn minus_max(x: &[f64], start: f64) -> Vec<f64> {
        let max = x.iter().copied().fold(start, f64::max);
        each(x, |x| x - max)
    }
    let mut fixture = Fixture::new(vector_task(&[100]), |x| minus_max(x, f64::MIN));
    assert_eq!(
        fixture.failing_families(|x| minus_max(x, 0.0)),
        ["negative"]
    );

    fn normalised(x: &[f64], epsilon: f64) -> Vec<f64> {
        let norm = (x.iter().map(|x| x * x).sum::<f64>() + epsilon).sqrt();
        each(x, |x| x / norm)
    }
    let mut fixture = Fixture::new(vector_task(&[100]), |x| normalised(x, 1e-6));
    assert_eq!(
        fixture.failing_families(|x| normalised(x, 0.0)),
        ["small", "zeros"]
    );
}

#[test]
fn an_output_that_cancels_until_its_weights_are_random_has_its_usual_size_then() {
    let usual_rms = |function| {
        let mut task = vector_task(&[4096]);
        tensor(&mut task, X).values = Some(Values::Constant(1.0));
        let mut fixture = Fixture::new(task, function);
        let case = fixture.case("zeros");
        fixture.truth.usual_rms(&case, 0).unwrap().unwrap()
    };
    assert!((0.4..0.6).contains(&usual_rms(|x| each(x, |x| x - 1.0))));
    assert_eq!(usual_rms(|x| each(x, |x| x - 0.75)), 0.25);
}

#[test]
fn a_family_that_would_change_nothing_does_not_apply() {
    let mut fixture = scaling();
    for family in ["randomised", "opposed", "zero_rows"] {
        assert!(
            matches!(fixture.answer(family), Ok(ReferenceAnswer::NotApplicable)),
            "{family}"
        );
    }
    let mut task = vector_task(&[100]);
    tensor(&mut task, X).fixed = true;
    let answer = Fixture::new(task, scale).answer("large");
    assert!(matches!(answer, Ok(ReferenceAnswer::NotApplicable)));
}

#[test]
fn every_fourth_row_is_zeroed() {
    let mut task = vector_task(&[10]);
    reshape(tensor(&mut task, X), &[5, 2], &[2, 1]);
    let inputs = &Fixture::new(task, scale).expected("zero_rows").inputs;
    let x = inputs.device.values(inputs.elements(X)).unwrap();
    let zeros = Vec::from_iter((0..x.len()).filter(|&index| x[index] == 0.0));
    assert_eq!(zeros, [0, 1, 8, 9]);
}

#[test]
fn a_reference_may_fail_on_a_family_but_not_on_the_tasks_own_inputs() {
    let mut fixture = Fixture::new(vector_task(&[100]), |x| each(x, f64::exp));
    let Ok(ReferenceAnswer::Failed(why)) = fixture.answer("large") else {
        panic!("`exp` must overflow");
    };
    assert_eq!(why, "the reference's `y` is not finite in fp32");

    let mut fixture = Fixture::new(vector_task(&[100]), |x| each(x, |_| f64::NAN));
    let error: Error = fixture.answer("own").err().unwrap();
    assert_eq!(error.message, "the reference gives no finite `y` on n=100");
}

#[test]
fn a_serial_sum_may_exceed_the_limit_but_a_narrow_accumulator_may_not() {
    let mut task = vector_task(&[1 << 16]);
    tensor(&mut task, X).values = Some(Values::Uniform {
        low: 1.0,
        high: 2.0,
    });
    reshape(tensor(&mut task, Y), &[1], &[1]);
    let mut fixture = Fixture::new(task, |x| vec![x.iter().sum()]);
    let out_by_100_roundings =
        fixture.judge("own", |x| vec![x.iter().sum::<f64>() * (1.0 + 2.5e-6)]);
    assert!(out_by_100_roundings.is_clean());
    assert!(out_by_100_roundings.check.limit > 16.0);
    let out_by_thousands = fixture.judge("own", |x| vec![x.iter().sum::<f64>() * (1.0 + 1e-4)]);
    assert!(out_by_thousands.has_gross_mismatch());
}

#[test]
fn any_index_of_a_tied_maximum_is_right_and_no_other_is() {
    fn maxima(x: &[f64]) -> Vec<f64> {
        let max = x.iter().copied().fold(f64::MIN, f64::max);
        let indices = (0..x.len()).filter(|&index| x[index] == max);
        indices.map(|index| index as f64).collect()
    }
    let mut task = vector_task(&[100]);
    tensor(&mut task, X).values = Some(Values::Integers { low: 1, high: 5 });
    reshape(tensor(&mut task, Y), &[1], &[1]);
    task.workloads[0].args[Y].dtype = Dtype::I32;
    let mut fixture = Fixture::new(task, |x| vec![maxima(x)[0]]);
    assert!(fixture.judge("own", |x| vec![maxima(x)[3]]).is_clean());
    let minimum = fixture.judge("own", |x| vec![maxima(&each(x, |x| -x))[0]]);
    assert_says(&minimum, "1 of the 1 elements of `y` do not match");
}

#[test]
fn a_value_within_rounding_of_a_threshold_may_fall_on_either_side() {
    fn step(x: &[f64], at: f64) -> Vec<f64> {
        each(x, |x| if x >= at { x + 100.0 } else { x })
    }
    let mut task = vector_task(&[100]);
    tensor(&mut task, X).values = Some(Values::Integers { low: 1, high: 30 });
    let mut fixture = Fixture::new(task, |x| step(x, 10.000_02));
    assert!(fixture.judge("own", |x| step(x, 10.0)).is_clean());
    assert!(fixture.judge("own", |x| step(x, 7.0)).has_gross_mismatch());
}

#[test]
fn quantised_codes_may_not_be_truncated() {
    let mut task = vector_task(&[8192]);
    task.set_precision(Precision::Bf16);
    task.workloads[0].args[X].dtype = Dtype::Bf16;
    task.workloads[0].args[Y].dtype = Dtype::I8;
    let rounded: Function = |x| each(x, |x| (23.3 * x).round());
    let mut fixture = Fixture::new(task, rounded);
    assert!(fixture.judge("own", rounded).is_clean());
    let truncated = fixture.judge("own", |x| each(x, |x| (23.3 * x).trunc()));
    assert_says(&truncated, "are biased in one direction");
}

#[test]
fn a_slot_that_is_staged_with_a_redraw_holds_the_inputs_that_the_reference_gets() {
    let mut fixture = scaling();
    let inputs = &fixture.expected("own").inputs;
    fixture.testbed.stage(inputs, 2..5, Some(40)).unwrap();
    let x_in = |slot| {
        inputs
            .device
            .values(fixture.testbed.output(&inputs.case.problem, slot, X))
            .unwrap()
    };
    let redrawn = inputs.redraw(41).unwrap();
    assert_eq!(x_in(3), inputs.device.values(redrawn.elements(X)).unwrap());
    assert_ne!(x_in(3), x_in(2));
}

#[test]
fn answers_are_cached_until_their_seed_is_forgotten() {
    let mut fixture = scaling();
    let second_draw = TestCase {
        draw: InputDraw::Second,
        ..fixture.case("own")
    };
    fixture.expected("own");
    fixture.truth.answer(&second_draw).unwrap();
    let runs = fixture.truth.reference.runs;
    fixture.expected("own");
    assert_eq!(fixture.truth.reference.runs, runs);

    fixture.truth.forget(SEED + 1);
    assert!(fixture.truth.cache.bytes() > 0);
    fixture.truth.forget(SEED);
    assert_eq!(fixture.truth.cache.bytes(), 0);
}

/// A fixture whose cache evicts once it holds more than so many `answers`, and another is to come.
fn with_cache_for(answers: usize) -> Fixture {
    let mut fixture = scaling();
    fixture.expected("own");
    let each = fixture.truth.cache.bytes();
    fixture.truth.cache = AnswerCache::holding(answers * each + each / 2, &fixture.testbed.device);
    fixture
}

#[test]
fn an_evicted_answer_is_restored_in_one_run_and_judges_as_before() {
    let mut fixture = with_cache_for(0);
    let floors = fixture.expected("small").outputs[0].noise_floors.clone();
    assert!(fixture.runs_for(&["large"]) >= 3);
    assert_eq!(fixture.runs_for(&["small"]), 1);
    assert_eq!(fixture.expected("small").outputs[0].noise_floors, floors);
    assert!(fixture.judge("large", scale).is_clean());
    assert!(!fixture.judge("small", |x| x.to_vec()).is_clean());
}

#[test]
fn noise_floors_are_not_kept_for_other_inputs_nor_for_a_forgotten_seed() {
    let mut fixture = with_cache_for(0);
    let from_scratch = fixture.runs_for(&["own", "small"]);
    fixture.truth.reference.first_input = Some(0.5);
    assert_eq!(fixture.runs_for(&["own", "small"]), from_scratch);
    assert_eq!(fixture.runs_for(&["own", "small"]), 2);
    fixture.truth.forget(SEED);
    assert_eq!(fixture.runs_for(&["own", "small"]), from_scratch);
}

#[test]
fn a_cache_that_is_too_small_for_a_verdict_still_answers_its_first_cases() {
    let mut fixture = with_cache_for(2);
    fixture.runs_for(&["own", "centred", "small", "large", "shifted"]);
    assert_eq!(fixture.runs_for(&["own", "centred"]), 0);
    assert_eq!(fixture.runs_for(&["small", "large"]), 2);
}

#[test]
fn an_input_counts_as_traffic_only_if_every_element_matters() {
    let bytes = |function| {
        let mut fixture = Fixture::new(vector_task(&[1000]), function);
        let expected = fixture.expected("own");
        sensitivity::compulsory_bytes(&mut fixture.truth.reference, &expected).unwrap()
    };
    assert_eq!(bytes(scale), 8000);
    assert_eq!(bytes(|x| vec![x[0]; x.len()]), 4000);
}

#[test]
fn a_change_of_one_bit_between_calls_is_found() {
    let mut fixture = scaling();
    let testbed = Rc::clone(&fixture.testbed);
    fixture.call("own", |_| vec![1.0; 100]);
    let saved = SavedOutputs::of(&testbed, testbed.representative(), 0).unwrap();
    assert_eq!(saved.change_in_latest_call().unwrap(), None);

    fixture.call("own", |_| {
        [vec![1.0; 99], vec![1f32.next_up().into()]].concat()
    });
    assert_eq!(
        saved.change_in_latest_call().unwrap().unwrap(),
        "y[99] is 1.0000001 and should be 1.0; 1 of the 100 elements of `y` differ"
    );
    let reversed = saved.difference_from_latest_call().unwrap().unwrap();
    assert!(reversed.starts_with("y[99] is 1.0 and should be 1.0000001"));
}

#[test]
fn a_timed_call_is_held_to_its_own_inputs_once_their_answer_is_gone() {
    let mut fixture = Fixture::new(vector_task(&[64]), <[f64]>::to_vec);
    let problem = Rc::clone(fixture.testbed.representative());
    let inputs = Rc::clone(&fixture.truth.declared(&problem, SEED).unwrap().inputs);
    fixture.truth.forget(SEED);
    // These stand for values that the task's script will not draw again.
    let device = &fixture.testbed.device;
    let sevens = [7.0; 64];
    device.set_values(inputs.elements(X), &sevens).unwrap();
    fixture.testbed.stage_one_call(&inputs).unwrap();
    let y = fixture.testbed.output(&problem, 0, Y);
    device.set_values(y, &sevens).unwrap();

    let redrawn = fixture.truth.declared(&problem, SEED).unwrap();
    assert!(!fixture.compare(&redrawn).is_clean());
    let expected = fixture.truth.declared_on(&inputs).unwrap();
    assert!(fixture.compare(&expected).is_clean());
}
