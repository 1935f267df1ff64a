//! The `[sizes]` table and the list of `workloads`.

use hone_core::task::{DtypeSpec, Param, ParamKind, SizeRange, Values, Workload};
use hone_core::{Error, Precision, Result, Scope, Task, expr, text};
use indexmap::IndexMap;

use super::args::Args;
use crate::read::document::Node;

type Ranges = IndexMap<String, SizeRange>;

pub fn ranges(table: Node) -> Result<Ranges> {
    let range = |node: Node| {
        if !node.is_table() {
            return Err(node.mistake(
                format!("`{}` is not a range", node.key),
                "`[sizes]` holds ranges, such as `n = { min = 1, max = 8192 }`; values go in \
                 `workloads`",
            ));
        }
        let fields = node.fields(&["min", "max", "multiple_of"])?;
        let number = |key| {
            fields.read(key, |field| {
                field.placed(field.expr()?.integer(&Scope::new()))
            })
        };
        let multiple_of = number("multiple_of")?.unwrap_or(1);
        let max = number("max")?.ok_or_else(|| {
            node.mistake(
                format!("`{}` has no `max`", node.key),
                "add the largest size that is served",
            )
        })?;
        let range = SizeRange {
            min: number("min")?.unwrap_or(multiple_of),
            max,
            multiple_of,
        };
        if multiple_of < 1 || range.min < 0 || range.min > max {
            return Err(node.mistake(
                format!("the range of `{}` is empty", node.key),
                "keep 0 <= min <= max, and multiple_of >= 1",
            ));
        }
        Ok((node.key.to_owned(), range))
    };
    table.entries()?.into_iter().map(range).collect()
}

pub fn read(
    list: Node,
    args: &Args,
    ranges: &Ranges,
    precision: Option<Precision>,
) -> Result<Vec<Workload>> {
    let items = list.items();
    if !(1..=Task::MAX_WORKLOADS).contains(&items.len()) {
        return Err(list.mistake(
            format!("there must be 1 to {} workloads", Task::MAX_WORKLOADS),
            "group similar sizes, and add up their weights",
        ));
    }
    let mut workloads: Vec<Workload> = Vec::new();
    for node in items {
        let workload = workload(node, args, ranges, precision)?;
        if workloads
            .iter()
            .any(|earlier| earlier.name == workload.name)
        {
            return Err(node.mistake(
                format!("the workload `{}` is given twice", workload.name),
                "keep one, and add up their weights",
            ));
        }
        let is_float = |workload: &Workload| {
            workload
                .args
                .iter()
                .map(|arg| arg.dtype.is_float())
                .collect::<Vec<_>>()
        };
        if workloads
            .first()
            .is_some_and(|first| is_float(first) != is_float(&workload))
        {
            return Err(node.mistake(
                "an argument is floating in one workload and an integer in another",
                "make two tasks",
            ));
        }
        workloads.push(workload);
    }
    Ok(workloads)
}

fn workload(
    node: Node,
    args: &Args,
    ranges: &Ranges,
    precision: Option<Precision>,
) -> Result<Workload> {
    let is_dtype = |key: &str| {
        args.params
            .iter()
            .any(|(param, _)| matches!(&param.dtype, DtypeSpec::Variable(name) if name == key))
    };
    let (mut name, mut weight, mut sizes, mut dtypes) = (None, 1.0, Scope::new(), IndexMap::new());
    let mut derived = IndexMap::new();
    for entry in node.entries()? {
        match entry.key {
            "name" => name = Some(entry.text()?.to_owned()),
            "weight" => weight = self::weight(entry)?,
            key if is_dtype(key) => {
                drop(dtypes.insert(key.to_owned(), entry.placed(entry.text()?.parse())?))
            }
            key if !text::is_identifier(key)
                || key == expr::SM_COUNT
                || key.starts_with("hone_") =>
            {
                return Err(entry.mistake(
                    format!("`{key}` cannot name a size"),
                    "use letters, digits and `_`; SMS and hone_* are taken",
                ));
            }
            key if is_misspelt_weight(key, args) => {
                return Err(entry.mistake(
                    format!("no argument uses a size `{key}`"),
                    "did you mean `weight`?",
                ));
            }
            key => {
                // A size may be worked out from those before it.
                let expr = entry.expr()?;
                let size = entry.placed(expr.integer(&sizes))?;
                derived.extend((!expr.names().is_empty()).then(|| (key.to_owned(), expr)));
                if let Some(range) = ranges.get(key).filter(|range| !range.contains(size)) {
                    return Err(entry.mistake(
                        format!("{key} = {size} is outside its range, {range}"),
                        "change it, or its line in `[sizes]`",
                    ));
                }
                sizes.insert(key.to_owned(), size);
            }
        }
    }
    if let Some(missing) = ranges.keys().find(|size| !sizes.contains_key(*size)) {
        return Err(node.mistake(
            format!("this workload gives no `{missing}`, which `[sizes]` declares"),
            format!("add `{missing} = …`"),
        ));
    }
    let described = sizes
        .iter()
        .map(|(key, size)| format!("{key}={size}"))
        .chain(dtypes.values().map(ToString::to_string));
    let name = name
        .or_else(|| Some(text::join(described, " ")))
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "default".into());

    if args.params.is_empty() {
        let case = serde_json::json!(sizes);
        return Ok(Workload {
            derived,
            ..Workload::scripted(name, weight, sizes, case)
        });
    }
    let mut resolved = Vec::new();
    for (param, declared) in &args.params {
        let arg = param
            .resolve(&sizes, &dtypes)
            .and_then(|arg| match arg.tensor() {
                Some(
                    tensor @ hone_core::task::Tensor {
                        values: Some(Values::Data(key)),
                        ..
                    },
                ) => args.data[key].check(arg.dtype, tensor).map(|()| arg),
                _ => Ok(arg),
            });
        let arg = arg.map_err(|error| with_scalars_hint(error, param, &sizes));
        resolved.push(declared.placed(
            arg.map_err(|error| error.at(format!("`{}` on the workload {name}", param.name))),
        )?);
    }
    let precision = precision.unwrap_or_else(|| Workload::default_precision(&resolved));
    let workload = Workload {
        name,
        weight,
        precision,
        sizes,
        derived,
        args: resolved,
        flops: None,
        scripted: None,
    };
    if workload
        .outputs()
        .all(|(_, _, tensor)| tensor.valid.contains(&0))
    {
        return Err(node.mistake("this workload's outputs are empty", "give sizes above zero"));
    }
    Ok(workload)
}

/// A scalar with no `value` is taken for the size of its name, which may not be what was meant.
fn with_scalars_hint(error: Error, param: &Param, sizes: &Scope) -> Error {
    let lacks_value =
        matches!(&param.kind, ParamKind::Scalar(value) if value.to_string() == param.name);
    match lacks_value && text::nearest(&param.name, sizes.keys()).is_none() {
        true => error.hint(
            "a scalar that is not a size needs a `value`, such as 1e-5; a tensor needs a `shape`",
        ),
        false => error,
    }
}

/// Any other key is taken for a size, so this one would be dropped in silence.
fn is_misspelt_weight(key: &str, args: &Args) -> bool {
    let is_near = text::nearest(key, ["weight"]).is_some();
    is_near
        && key != "height"
        && !args
            .params
            .iter()
            .any(|(param, _)| param.to_string().contains(key))
}

fn weight(node: Node) -> Result<f64> {
    match node.placed(node.expr()?.real(&Scope::new()))? {
        weight if (1e-12..=1e18).contains(&weight) => Ok(weight),
        weight => Err(node.mistake(
            format!("a weight cannot be {weight}"),
            "it is how often the workload is called, a positive number",
        )),
    }
}
