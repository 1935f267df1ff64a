//! One signature's functions in the C library.

use hone_build::Standalone;
use hone_core::expr::Dialect;
use hone_core::header::SM_COUNT;
use hone_core::task::{DtypeSpec, ParamKind, Role};
use hone_core::{Candidate, Dtype, Expr, Result, text};

use super::signature::{Real, Region, Signature, unfit};
use super::{Subject, identifier};

pub struct Functions<'a> {
    pub subject: &'a Subject<'a>,
    pub signature: &'a Signature<'a>,
}

impl Functions<'_> {
    /// Types and names: first the sizes and dtypes, and then, unless only those are wanted, the
    /// tensors and real scalars.
    fn parameters(&self, only_sizes: bool) -> Vec<(&'static str, String)> {
        let signature = self.signature;
        let sizes = signature
            .sizes
            .keys()
            .map(|name| ("int64_t ", identifier(name)));
        let args = signature
            .params
            .iter()
            .enumerate()
            .filter_map(|(place, param)| match &param.kind {
                ParamKind::Tensor(tensor) if tensor.role == Role::In => {
                    Some(("const void *", identifier(&param.name)))
                }
                ParamKind::Tensor(_) => Some(("void *", identifier(&param.name))),
                ParamKind::Scalar(_) if signature.is_real(place) => {
                    Some(("double ", identifier(&param.name)))
                }
                ParamKind::Scalar(_) => None,
            });
        let rest = args
            .chain([("void *", "workspace".into()), ("void *", "stream".into())])
            .filter(|_| !only_sizes);
        sizes
            .chain(
                signature
                    .dtypes
                    .keys()
                    .map(|name| ("hone_dtype ", identifier(name))),
            )
            .chain(rest)
            .collect()
    }

    fn declared(&self, only_sizes: bool) -> String {
        let all = text::join(
            self.parameters(only_sizes)
                .iter()
                .map(|(kind, name)| format!("{kind}{name}")),
            ", ",
        );
        if all.is_empty() { "void".into() } else { all }
    }

    fn passed(&self, only_sizes: bool) -> String {
        text::join(
            self.parameters(only_sizes)
                .into_iter()
                .map(|(_, name)| name),
            ", ",
        )
    }

    /// `kernel` brings its knobs.
    fn printed(&self, kernel: Option<&Candidate>, expr: &Expr) -> Result<String> {
        let signature = self.signature;
        let knobs = kernel
            .map(Candidate::header)
            .transpose()?
            .unwrap_or_default()
            .knobs
            .current();
        let meaning = |name: &str| {
            let scalar = signature.params.iter().find_map(|param| match &param.kind {
                ParamKind::Scalar(value)
                    if param.name == name && value.names().iter().all(|own| own != name) =>
                {
                    Some(value)
                }
                _ => None,
            });
            match (knobs.0.get(name), signature.aliases.get(name).or(scalar)) {
                (Some(value), _) => Ok(format!("({value}L)")),
                _ if name == SM_COUNT => Ok("hone_processors()".into()),
                _ if signature.sizes.contains_key(name) => Ok(identifier(name)),
                (_, Some(other)) => other.printed(Dialect::C, &|size| Ok(identifier(size))),
                _ => Err(unfit(format!("`{name}` cannot be told from the arguments"))),
            }
        };
        expr.printed(Dialect::C, &meaning)
    }

    /// The statements that define `hone_args`.
    fn arguments(&self) -> Result<String> {
        let print = |expr: &Expr| self.printed(None, expr);
        let mut extents = String::new();
        let mut args = String::new();
        for (place, param) in self.signature.params.iter().enumerate() {
            let dtype = match &param.dtype {
                DtypeSpec::Fixed(dtype) => dtype_name(*dtype),
                DtypeSpec::Variable(name) => identifier(name),
            };
            let own = identifier(&param.name);
            let rest = match &param.kind {
                ParamKind::Scalar(_) if self.signature.is_real(place) => {
                    format!("-1, 0, 0, 0, 0, {own}")
                }
                ParamKind::Scalar(value) => format!("-1, 0, 0, 0, {0}, (double){0}", print(value)?),
                ParamKind::Tensor(tensor) => {
                    let shape = tensor.shape.iter().map(print).collect::<Result<Vec<_>>>()?;
                    let dense = (1..=shape.len()).map(|axis| {
                        Ok(text::join(
                            shape[axis..].iter().map(String::as_str).chain(["1"]),
                            " * ",
                        ))
                    });
                    let strides: Vec<String> = tensor.strides.as_ref().map_or_else(
                        || dense.collect(),
                        |given| given.iter().map(print).collect::<Result<_>>(),
                    )?;
                    // C has no empty array.
                    let all = text::join(
                        shape
                            .iter()
                            .chain(&strides)
                            .map(String::as_str)
                            .chain(["0"]),
                        ", ",
                    );
                    extents += &format!("    const int64_t hone_extents_{place}[] = {{{all}}};\n");
                    format!(
                        "{0}, (void *){own}, hone_extents_{place}, hone_extents_{place} + {0}, 0, \
                         0",
                        shape.len()
                    )
                }
            };
            args += &format!("        {{\"{}\", {dtype}, {rest}}},\n", param.name);
        }
        Ok(format!(
            "{extents}    const hone_arg hone_args[] = {{\n{args}    }};\n"
        ))
    }

    /// The functions that give one kernel's workspace, and call it.
    pub fn launcher(&self, name: &str, kernel: &Candidate, built: &Standalone) -> Result<String> {
        let Signature {
            sizes,
            aliases,
            params,
            suffix,
            ..
        } = self.signature;
        let module = &self.subject.module;
        let print = |expr: &Expr| self.printed(Some(kernel), expr);
        let named = sizes
            .keys()
            .chain(aliases.keys())
            .map(|name| Ok((name.clone(), name.parse()?)));
        let sizes = built.sizes(named.collect::<Result<_>>()?);
        let listed = sizes
            .iter()
            .map(|(name, expr)| Ok(format!("        {{\"{name}\", {}}},\n", print(expr)?)))
            .collect::<Result<String>>()?;
        let bytes = built
            .header
            .workspace
            .as_ref()
            .map_or(Ok("0".into()), print)?;
        let launch = if built.takes_stream {
            "hone_on_the_stream"
        } else {
            "hone_beside_the_stream"
        };
        Ok(format!(
            "\nstatic int64_t bytes_of_{name}{suffix}({}) {{ return {bytes}; }}\n\nstatic int \
             call_{name}{suffix}({}) {{\n{}    const hone_size hone_sizes[] = {{\n{listed}        \
             {{\"\", 0}},\n    }};\n    hone_call hone_whole = {{1, {}, hone_args, {}, \
             hone_sizes, workspace, (uint64_t)bytes_of_{name}{suffix}({}), stream}};\n    return \
             {launch}({module}_launch_{name}, &hone_whole);\n}}\n",
            self.declared(true),
            self.declared(false),
            self.arguments()?,
            params.len(),
            sizes.len(),
            self.passed(true),
        ))
    }

    /// What the exported functions' names start with.
    fn prefix(&self) -> String {
        format!("{}{}", self.subject.module, self.signature.suffix)
    }

    fn exported(&self) -> [String; 5] {
        let prefix = self.prefix();
        let [sizes, all] = [true, false].map(|only_sizes| self.declared(only_sizes));
        [
            format!("int {prefix}_is_verified({sizes})"),
            format!("int64_t {prefix}_workspace_bytes({sizes})"),
            format!("int {prefix}({all})"),
            format!("int64_t {prefix}_baseline_workspace_bytes({sizes})"),
            format!("int {prefix}_baseline({all})"),
        ]
    }

    /// For the header.
    pub fn declarations(&self) -> String {
        let [verified, bytes, call, baseline_bytes, baseline] = self.exported();
        let line =
            |text: String| format!(" *   {}\n", text::gist(&text, 1000).replace("*/", "* /"));
        let params = String::from_iter(
            self.signature
                .params
                .iter()
                .map(|param| line(param.to_string())),
        );
        let workloads = String::from_iter(
            self.signature
                .workloads
                .iter()
                .map(|workload| line(workload.name.clone())),
        );
        format!(
            "\n/* The arguments must be laid out so:\n{params} * It computes what the baseline \
             did on these workloads:\n{workloads} */\n\n/* Whether the fast kernel has been \
             verified for these sizes. */\n{verified};\n\n/* Zero so many bytes once, and keep \
             them for calls with these sizes on one stream. */\n{bytes};\n\n/* Queues the work on \
             a cudaStream_t, or on the CPU does it. Returns 0, or an error code. \
             */\n{call};\n\n{baseline_bytes};\n{baseline};\n"
        )
    }

    /// A statement that returns `answer` within the region, if the `reals` have their verified
    /// values too.
    fn region(&self, region: &Region, reals: &[Real], answer: &str) -> Result<String> {
        let dtypes = self.signature.dtypes.keys().zip(&region.dtypes);
        let dtypes = dtypes
            .map(|(name, dtype)| Ok(format!("{} == {}", identifier(name), dtype_name(*dtype))));
        let sizes = region.tests.iter().map(|test| self.printed(None, test));
        let reals = reals.iter().map(|real| {
            let name = identifier(&self.signature.params[real.place].name);
            let value = real
                .value
                .printed_real(Dialect::C, &|size| Ok(identifier(size)))?;
            let kind = if real.dtype == Dtype::Fp32 {
                "float"
            } else {
                "double"
            };
            Ok(format!("({kind}){name} == ({kind}){value}"))
        });
        let tests = dtypes
            .chain(sizes)
            .chain(reals)
            .collect::<Result<Vec<_>>>()?;
        Ok(format!(
            "    if ({}) return {answer};\n",
            if tests.is_empty() {
                "1".into()
            } else {
                tests.join(" && ")
            }
        ))
    }

    /// The function that holds a whole call to what was verified, where the exported one sees only
    /// sizes.
    fn guard(&self) -> Result<String> {
        let uses = String::from_iter(self.signature.params.iter().map(|param| match &param.kind {
            ParamKind::Tensor(tensor) if tensor.role != Role::In => 'w',
            _ => 'r',
        }));
        let answer = format!("hone_is_aligned_and_apart(hone_args, \"{uses}\")");
        let regions = self
            .signature
            .regions
            .iter()
            .map(|region| self.region(region, &region.reals, &answer));
        Ok(format!(
            "\nstatic inline int is_verified_call{}({}) {{\n{}{}    return 0;\n}}\n",
            self.signature.suffix,
            self.declared(false),
            self.arguments()?,
            regions.collect::<Result<String>>()?,
        ))
    }

    pub fn definitions(&self) -> Result<String> {
        let prefix = self.prefix();
        let suffix = &self.signature.suffix;
        let [sizes, all] = [true, false].map(|only_sizes| self.passed(only_sizes));
        let [baseline_bytes, baseline_call] = match self.subject.order.has_native_baseline() {
            false => ["0".into(), "HONE_NOT_SERVED".into()],
            true => [
                format!("bytes_of_baseline{suffix}({sizes})"),
                format!("call_baseline{suffix}({all})"),
            ],
        };
        let mut bytes = String::new();
        let mut call = String::new();
        for (place, part) in self
            .subject
            .parts
            .iter()
            .enumerate()
            .filter(|(_, part)| !part.kernel.is_python())
        {
            let mut test = format!("{prefix}_is_verified({sizes})");
            if let Some(branch) = &part.test {
                test += &format!(" && {}", self.printed(None, branch)?);
            }
            // Calls with the same sizes may go to either kernel, and each keeps state in its
            // workspace.
            let own_bytes =
                format!("hone_round_up(bytes_of_part_{place}{suffix}({sizes}), HONE_ALIGNMENT)");
            bytes += &format!("    if ({test}) return {own_bytes} + {baseline_bytes};\n");
            call += &format!(
                "    if ({test}) {{\n        if (is_verified_call{suffix}({all})) return \
                 call_part_{place}{suffix}({all});\n        workspace = (char *)workspace + \
                 {own_bytes};\n        return {baseline_call};\n    }}\n"
            );
        }
        let regions = self
            .signature
            .regions
            .iter()
            .map(|region| self.region(region, &[], "1"));
        let bodies = [
            format!("{}    return 0;\n", regions.collect::<Result<String>>()?),
            format!("{bytes}    return {baseline_bytes};\n"),
            format!("{call}    return {baseline_call};\n"),
            format!("    return {baseline_bytes};\n"),
            format!("    return {baseline_call};\n"),
        ];
        let exported = self.exported().into_iter().zip(bodies);
        Ok(self.guard()?
            + &String::from_iter(
                exported.map(|(declaration, body)| format!("\n{declaration} {{\n{body}}}\n")),
            ))
    }
}

fn dtype_name(dtype: Dtype) -> String {
    format!("HONE_{}", dtype.to_string().to_uppercase())
}
