//! A workload: one concrete set of sizes, strides and dtypes.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arg::{Arg, ArgKind, Number, Role, Tensor};
use super::param::{DtypeSpec, Param, ParamKind, TensorSpec};
use super::script::Scripted;
use crate::{Expr, Precision, Result, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    /// How often it is called, relative to the others.
    pub weight: f64,
    pub precision: Precision,
    pub sizes: Scope,
    /// The sizes that are worked out from others, in their order.
    pub derived: IndexMap<String, Expr>,
    pub args: Vec<Arg>,
    pub flops: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scripted: Option<Scripted>,
}

impl Workload {
    /// Makes a workload whose arguments are unknown until [`Self::describe`] is called.
    pub fn scripted(name: String, weight: f64, sizes: Scope, case: Value) -> Self {
        let scripted = Scripted {
            case,
            declared_sizes: sizes.len(),
            ..Scripted::default()
        };
        Self {
            name,
            weight,
            precision: Precision::Fp32,
            sizes,
            derived: IndexMap::new(),
            args: Vec::new(),
            flops: None,
            scripted: Some(scripted),
        }
    }

    /// Returns the coarsest floating type among the input tensors, which a kernel may always
    /// compute in.
    pub fn default_precision(args: &[Arg]) -> Precision {
        let inputs = args
            .iter()
            .filter(|arg| arg.tensor().is_some_and(|tensor| tensor.role.is_read()));
        inputs
            .filter_map(|arg| arg.dtype.precision())
            .max()
            .unwrap_or(Precision::Fp32)
    }

    /// Each tensor argument, with its index among all the arguments.
    pub fn tensors(&self) -> impl Iterator<Item = (usize, &Arg, &Tensor)> {
        self.args
            .iter()
            .enumerate()
            .filter_map(|(index, arg)| Some((index, arg, arg.tensor()?)))
    }

    pub fn inputs(&self) -> impl Iterator<Item = (usize, &Arg, &Tensor)> {
        self.tensors()
            .filter(|(_, _, tensor)| tensor.role.is_read())
    }

    pub fn outputs(&self) -> impl Iterator<Item = (usize, &Arg, &Tensor)> {
        self.tensors()
            .filter(|(_, _, tensor)| tensor.role.is_compared())
    }

    /// Whether any output has an element that is compared.
    pub fn has_outputs(&self) -> bool {
        self.outputs()
            .any(|(_, _, tensor)| !tensor.valid.contains(&0))
    }

    /// The memory that one call's arguments take.
    pub fn bytes(&self) -> u64 {
        self.tensors()
            .map(|(_, arg, tensor)| (tensor.span() * arg.dtype.bytes()) as u64)
            .sum()
    }

    /// The bytes that a call moves if it reads each input once and writes each output once.
    pub fn traffic(&self) -> u64 {
        let passes = |role: Role| u64::from(role.is_read()) + u64::from(role.is_compared());
        self.tensors()
            .map(|(_, arg, tensor)| {
                passes(tensor.role)
                    * (tensor.elements().min(tensor.span()) * arg.dtype.bytes()) as u64
            })
            .sum()
    }

    /// The sizes and the whole-number scalars, for a launch to refer to.
    pub fn scope(&self) -> Scope {
        let mut scope = self.sizes.clone();
        for arg in &self.args {
            if let ArgKind::Scalar(Number::Integer(value)) = arg.kind {
                scope.entry(arg.name.clone()).or_insert(value);
            }
        }
        scope
    }

    /// Whether the reference draws random numbers on this workload.
    pub fn is_random(&self) -> bool {
        self.scripted
            .as_ref()
            .is_some_and(|scripted| scripted.random)
    }

    /// Whether the argument at `index` is a parameter or a buffer of the task's module.
    pub fn is_weight(&self, index: usize) -> bool {
        let state = self
            .scripted
            .as_ref()
            .and_then(|scripted| scripted.plan.as_ref()?.get("state")?.as_object());
        state.is_some_and(|state| state.values().any(|weight| *weight == index))
    }

    /// The arguments but for those that stand for gradients, which come last.
    pub fn forward_args(&self) -> &[Arg] {
        let first = self.backward_plan("first").and_then(Value::as_u64);
        let before = first.and_then(|first| self.args.get(..first as usize));
        before.unwrap_or(&self.args)
    }

    /// Whether the gradient of the argument at `index` is judged.
    pub fn is_differentiated(&self, index: usize) -> bool {
        self.backward_lists("leaves", index)
    }

    /// Whether the backward pass may overwrite the input at `index`, because the baseline's does.
    pub fn may_overwrite(&self, index: usize) -> bool {
        self.backward_lists("overwritten", index)
    }

    fn backward_lists(&self, key: &str, index: usize) -> bool {
        let indices = self.backward_plan(key).and_then(Value::as_array);
        indices.is_some_and(|indices| indices.contains(&index.into()))
    }

    /// The Python host's `backward.py` describes these keys.
    fn backward_plan(&self, key: &str) -> Option<&Value> {
        let plan = self.scripted.as_ref()?.plan.as_ref()?;
        plan.get("backward")?.get(key)
    }

    /// The sizes that the task declares, without those that [`Self::describe`] added.
    pub fn declared_sizes(&self) -> Scope {
        let mut sizes = self.sizes.clone();
        if let Some(scripted) = &self.scripted {
            sizes.truncate(scripted.declared_sizes);
        }
        sizes
    }

    /// Sets the arguments that running the script revealed. `weights` are indices into `args`. Each
    /// extent of any other tensor becomes a size such as `x_0`, which a launch can refer to.
    pub fn describe(&mut self, args: Vec<Arg>, weights: &[usize], precision: Option<Precision>) {
        for (index, arg) in args.iter().enumerate() {
            let Some(tensor) = arg.tensor().filter(|_| !weights.contains(&index)) else {
                continue;
            };
            for (axis, extent) in tensor.shape.iter().enumerate() {
                self.sizes
                    .entry(extent_name(arg, axis))
                    .or_insert(*extent as i64);
            }
        }
        self.args = args;
        // An upstream gradient has its result's dtype, which says nothing of the precision.
        self.precision = precision.unwrap_or_else(|| Self::default_precision(self.forward_args()));
    }

    /// Declares the arguments of a described workload, over the sizes that [`Self::describe`]
    /// added.
    pub fn params(&self) -> Result<Vec<Param>> {
        self.args.iter().map(|arg| self.param(arg)).collect()
    }

    fn param(&self, arg: &Arg) -> Result<Param> {
        let kind = match &arg.kind {
            ArgKind::Scalar(value) => ParamKind::Scalar(value.to_string().parse()?),
            ArgKind::Tensor(tensor) => ParamKind::Tensor(self.tensor_spec(arg, tensor)?),
        };
        Ok(Param {
            name: arg.name.clone(),
            dtype: DtypeSpec::Fixed(arg.dtype),
            kind,
        })
    }

    fn tensor_spec(&self, arg: &Arg, tensor: &Tensor) -> Result<TensorSpec> {
        let constant = |number: &usize| Expr::from(*number as i64);
        let mut shape = Vec::new();
        for (axis, extent) in tensor.shape.iter().enumerate() {
            let name = extent_name(arg, axis);
            shape.push(if self.sizes.contains_key(&name) {
                name.parse()?
            } else {
                constant(extent)
            });
        }
        let is_strided = tensor.strides != Tensor::row_major(&tensor.shape);
        Ok(TensorSpec {
            role: tensor.role,
            shape,
            strides: is_strided.then(|| tensor.strides.iter().map(constant).collect()),
            valid: None,
            values: None,
            fixed: tensor.fixed,
        })
    }
}

fn extent_name(arg: &Arg, axis: usize) -> String {
    format!("{}_{axis}", arg.name)
}
