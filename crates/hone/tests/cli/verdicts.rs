//! `hone check`: what passes, what does not, and what a faulty task gets.

use serde_json::json;

use crate::support::kernels::{
    self, DOUBLING_REFERENCE, HONEST, SOFTPLUS_TASK, delayed, each, softplus, softplus_task,
};
use crate::support::{CPU, Place, Target, assert_holds, assert_verdict, column};

tests! {
    honest_kernels_pass(each target),
    wrong_kernels_are_told_why(each target),
    a_stray_write_shows_though_it_writes_what_a_stray_read_gave(each target),
    a_stray_read_of_a_workspace_shows(each target),
    speed_is_called_only_when_it_differs(each target): QuietGpu,
    a_crash_or_a_hang_is_a_verdict(each target),
    a_family_that_the_baseline_fails_is_dropped_aloud(each target),
    faulty_tasks_are_not_blamed_on_candidates(each target),
    in_place_strided_and_partly_valid_tensors(each target),
    integers_from_a_generator_and_a_file(each target),
    narrow_types_are_held_to_their_own_rounding(each target),
    with_no_reference_the_baseline_is_the_truth(each target),
    long_sums_may_be_taken_in_any_order,
    equal_inputs_may_all_round_the_same_way,
    an_integer_on_a_rounding_boundary_may_fall_either_way(each target),
    each_workload_has_its_own_precision,
}

fn honest_kernels_pass(target: Target) {
    let place = softplus_task(target, &softplus(target, HONEST));
    let more_accurate = "y[i] = fmax((double)x[i], 0.0) + log1p(exp(-fabs((double)x[i])));";
    let another_formula = "y[i] = x[i] > 30 ? x[i] : log1pf(expf(x[i]));";
    for body in [more_accurate, another_formula] {
        let verdict = place.check(target.extension, &softplus(target, body), &[]);
        assert_verdict(&verdict, "correct", "");
        let families = column(verdict["checks"].as_array().unwrap(), "family");
        assert_eq!(
            families,
            [
                "own", "centred", "small", "large", "shifted", "spikes", "negative", "zeros",
                "huge"
            ]
        );
        assert!(
            verdict["workloads"][0]["samples"]["control"]
                .as_array()
                .unwrap()
                .len()
                >= 12
        );
    }
}

fn wrong_kernels_are_told_why(target: Target) {
    let place = softplus_task(target, &softplus(target, HONEST));
    let lower_precision = "union { float f; uint32_t u; } v = {y[i]}; v.u &= ~0x7ffu; y[i] = v.f;";
    let cases = [
        ("y[i] = 0;".to_owned(), "is 0.0 and should be"),
        (
            format!("if (i < n - 3) {HONEST}"),
            "the last 3 elements, were never written",
        ),
        (
            format!("{HONEST} if (i == 1234) y[i] *= 1.00005f;"),
            "y[1234] is",
        ),
        (format!("{HONEST} if (i == 7) y[i] = NAN;"), "y[7] is NaN"),
        (
            format!("{HONEST} {lower_precision}"),
            "times the error of honest rounding, where 16 is allowed",
        ),
        (
            "y[i] = x[i] + log1pf(expf(-fabsf(x[i])));".to_owned(),
            "on inputs centred on zero",
        ),
        (
            "y[i] = log1pf(expf(x[i]));".to_owned(),
            "on inputs centred and multiplied by 256",
        ),
        (
            format!("{HONEST} x[i] = 0;"),
            "the input `x` was overwritten",
        ),
        (
            format!("{HONEST} if (i == 0) y[n] = 1;"),
            "memory past the end of `y` was written",
        ),
    ];
    for (body, reason) in cases {
        let verdict = place.check(target.extension, &softplus(target, &body), &[]);
        assert_verdict(&verdict, "wrong", reason);
        assert_eq!(verdict["speedup"], json!(null));
    }
}

fn a_stray_write_shows_though_it_writes_what_a_stray_read_gave(target: Target) {
    let copying = SOFTPLUS_TASK.to_owned();
    let in_place = SOFTPLUS_TASK.replace("role = \"out\"", "role = \"inout\"");
    let integers = SOFTPLUS_TASK
        .replace("fp32", "i32")
        .replace("uniform(0, 4)", "integers(0, 9)");
    for (toml, (ours, theirs), body) in [
        (copying, ("float", "real"), "y[i] = x[i];"),
        (in_place, ("float", "real"), "y[i] += x[i];"),
        (integers, ("int", "int"), "y[i] = x[i];"),
    ] {
        let kernel = |count| {
            each(
                target,
                "",
                &format!("{ours} *x, {ours} *y, int n"),
                count,
                body,
            )
        };
        let reference = format!(
            "void reference({theirs} *x, {theirs} *y, int n) {{ hone_parallel_for(i, n) {body} }}"
        );
        let place = kernels::task(target, &toml, &kernel("n"), &reference);
        let verdict = place.check(target.extension, &kernel("n + 1"), &["--race", "never"]);
        assert_verdict(&verdict, "wrong", "memory past the end of `y` was written");
    }
}

fn a_stray_read_of_a_workspace_shows(target: Target) {
    let toml = SOFTPLUS_TASK.replace(
        "n = { dtype",
        "w = { dtype = 'fp32', shape = ['n'], role = 'workspace' }\nn = { dtype",
    );
    let body = |more| format!("{{ w[i] = x[i]; y[i] = w[i] + {more}; }}");
    let kernel = |more| {
        each(
            target,
            "",
            "const float *x, float *y, float *w, int n",
            "n",
            &body(more),
        )
    };
    let reference = "void reference(const real *x, real *y, real *w, int n) { \
                     hone_parallel_for(i, n) y[i] = x[i]; }";
    let place = kernels::task(target, &toml, &kernel("0"), reference);
    assert_verdict(
        &place.check(target.extension, &kernel("w[n]"), &["--race", "never"]),
        "wrong",
        "NaN",
    );
}

fn speed_is_called_only_when_it_differs(target: Target) {
    let place = softplus_task(target, &softplus(target, &delayed("200")));
    let check =
        |steps| place.check_speed(target.extension, &softplus(target, &delayed(steps)), &[]);
    let faster = check("0");
    let slower = check("2000");
    let same = place.check_speed(
        target.extension,
        &softplus(target, &delayed("200")),
        &["--race", "always"],
    );
    assert_eq!(faster["speed"], "faster");
    assert_eq!(slower["speed"], "slower");
    assert!(faster["interval"][0].as_f64() < faster["speedup"].as_f64());
    assert!(faster["speedup"].as_f64() < faster["interval"][1].as_f64());
    // Whether it is `same` or `unresolved` is up to the machine's noise.
    assert!(
        (0.7..1.4).contains(&same["speedup"].as_f64().unwrap()),
        "{}",
        same["reason"]
    );
}

fn a_crash_or_a_hang_is_a_verdict(target: Target) {
    let place = softplus_task(target, &softplus(target, HONEST));
    let check = |body: &str| {
        place.check(
            target.extension,
            &softplus(target, body),
            &["--timeout", "2s"],
        )
    };
    let cause = if target == CPU {
        "segmentation fault"
    } else {
        "illegal"
    };
    assert_verdict(
        &check("((volatile float *)y)[(1ll << 42) + i] = 1;"),
        "crashed",
        cause,
    );
    assert_verdict(
        &check("while (((volatile float *)x)[i] > -1) {}"),
        "timed_out",
        "did not finish in 2s",
    );
    assert_verdict(&check(HONEST), "correct", "");
}

fn a_family_that_the_baseline_fails_is_dropped_aloud(target: Target) {
    let overflows = softplus(target, "y[i] = log1pf(expf(x[i]));");
    let verdict = softplus_task(target, &overflows).check(target.extension, &overflows, &[]);
    assert_verdict(&verdict, "correct", "");
    assert_holds(
        &verdict["unchecked"].to_string(),
        "on inputs centred and multiplied by 256",
    );
}

fn faulty_tasks_are_not_blamed_on_candidates(target: Target) {
    let audit = |baseline: &str, reference: &str| {
        let reference = format!(
            "void reference(const real *x, real *y, int n) {{ hone_parallel_for(i, n) {reference} \
             }}"
        );
        kernels::task(
            target,
            SOFTPLUS_TASK,
            &softplus(target, baseline),
            &reference,
        )
        .run(&["check", "."])
    };
    assert_holds(
        &audit("y[i] = x[i];", "y[i] = x[i];").exits(0).stdout,
        "the task is sound",
    );
    audit("y[i] = -x[i];", "y[i] = x[i];").refuses("the baseline is wrong");
    audit("y[i] = z;", "y[i] = x[i];").refuses("the baseline does not build");
    audit("y[i] = x[i];", "y[i] = z;").refuses("the reference does not build");
    audit("y[i] = 0;", "y[i] = 0;").refuses("only zeros would pass");
    audit("y[i] = x[i];", "if (i) y[i] = x[i];")
        .refuses("the reference leaves 1 element of `y` unwritten");
}

fn in_place_strided_and_partly_valid_tensors(target: Target) {
    let toml = r#"baseline = "kernel.EXTENSION"
reference = "reference.c"
workloads = [{ rows = 40, cols = 33, pitch = "cols + 7", weight = 3 }, { rows = 1, cols = 5, pitch = 8 }]
[args]
x = { dtype = "fp32", shape = ["rows", "cols"], strides = ["pitch", 1] }
gain = { dtype = "fp32", shape = ["cols"], values = "ones" }
total = { dtype = "fp32", shape = ["rows", "cols"], role = "inout" }
first = { dtype = "fp32", shape = ["rows + 9"], strides = [2], valid = ["rows"], role = "out" }
scratch = { dtype = "fp32", shape = ["rows * cols"], role = "workspace" }
scale = { dtype = "fp32", value = "1 / sqrt(cols)" }
rows = { dtype = "i32" }
cols = { dtype = "i32" }
pitch = { dtype = "i64" }
"#;
    let parameters = "const real *x, const real *gain, real *total, real *first, real *scratch, \
                      real scale, int rows, int cols, int64_t pitch";
    let body = "scratch[i] = x[i / cols * pitch + i % cols]; total[i] += scale * gain[i % cols] * \
                scratch[i]; if (i % cols == 0) first[i / cols * 2] = scratch[i];";
    let kernel = |body: &str| {
        each(
            target,
            "",
            &parameters.replace("real", "float"),
            "rows * cols",
            body,
        )
    };
    // With no parallel loop, this reference runs on the CPU whatever the target.
    let reference = format!(
        "void reference({parameters}) {{ for (int i = 0; i < rows * cols; i++) {{ {body} }} }}"
    );
    let place = kernels::task(target, toml, &kernel(body), &reference);
    let check =
        |from: &str, to: &str| place.check(target.extension, &kernel(&body.replace(from, to)), &[]);
    assert_verdict(
        &check("scale * gain[i % cols]", "gain[i % cols] * scale"),
        "correct",
        "",
    );
    assert_verdict(&check("pitch", "cols"), "wrong", "total[");
    assert_verdict(&check("+=", "="), "wrong", "total[");
    assert_verdict(
        &check("* 2] =", "* 2] = first[1] ="),
        "wrong",
        "which its strides skip",
    );
    assert_verdict(
        &check("gain[i % cols]", "1"),
        "wrong",
        "constant tensors were made random",
    );
}

fn integers_from_a_generator_and_a_file(target: Target) {
    let toml = r#"baseline = "kernel.EXTENSION"
reference = "reference.c"
workloads = [{ n = 500 }]
[args]
x = { dtype = "i64", shape = ["n"], values = "integers(-1000, 1000)" }
order = { dtype = "i32", shape = ["n"], values = "generated" }
offset = { dtype = "i64", shape = [], values = { file = "offset.safetensors" } }
y = { dtype = "i64", shape = ["n"], role = "out" }
n = { dtype = "i32" }
"#;
    let parameters = "const int64_t *x, int32_t *order, const int64_t *offset, int64_t *y, int n";
    let reference = format!(
        "void generate(uint64_t seed, {parameters}) {{ for (int i = 0; i < n; i++) order[i] = \
         (seed % n + 7 * i) % n; }}
         void reference({parameters}) {{ hone_parallel_for(i, n) y[i] = x[order[i]] + *offset; }}"
    );
    let kernel = |body| each(target, "", parameters, "n", body);
    let place = kernels::task(
        target,
        toml,
        &kernel("y[i] = x[order[i]] + *offset;"),
        &reference,
    );
    let header = br#"{"offset":{"dtype":"I64","shape":[],"data_offsets":[0,8]}}"#;
    place.write(
        "offset.safetensors",
        [
            &(header.len() as u64).to_le_bytes(),
            &header[..],
            &(1i64 << 60).to_le_bytes(),
        ]
        .concat(),
    );
    let check = |body| place.check(target.extension, &kernel(body), &[]);
    assert_verdict(&check("y[i] = (1ll << 60) + x[order[i]];"), "correct", "");
    assert_verdict(&check("y[i] = x[i] + *offset;"), "wrong", "do not match");
    assert_verdict(
        &check("y[i] = (double)x[order[i]] + *offset;"),
        "wrong",
        "do not match",
    );
}

fn narrow_types_are_held_to_their_own_rounding(target: Target) {
    // Each kernel doubles the magnitude of a code, by adding one to its exponent.
    for (dtype, code, one) in [
        ("bf16", "uint16_t", 1 << 7),
        ("fp16", "uint16_t", 1 << 10),
        ("fp8_e4m3", "uint8_t", 8),
        ("fp8_e5m2", "uint8_t", 4),
    ] {
        let toml = SOFTPLUS_TASK
            .replace("fp32", dtype)
            .replace("\"uniform(0, 4)\"", "\"uniform(1, 4)\", fixed = true");
        let kernel = |add: i32| {
            each(
                target,
                "",
                &format!("const {code} *x, {code} *y, int n"),
                "n",
                &format!("y[i] = x[i] + {add};"),
            )
        };
        let place = kernels::task(target, &toml, &kernel(one), DOUBLING_REFERENCE);
        assert_verdict(
            &place.check(target.extension, &kernel(one), &[]),
            "correct",
            "",
        );
        // An fp8 output is allowed for its last rounding apart, so what comes before is held to
        // fp32.
        let limit = format!(
            "where {} is allowed",
            if code == "uint8_t" { 16 } else { 4 }
        );
        assert_verdict(
            &place.check(target.extension, &kernel(one + 3), &[]),
            "wrong",
            &limit,
        );
    }
}

fn with_no_reference_the_baseline_is_the_truth(target: Target) {
    let place = kernels::task(
        target,
        &SOFTPLUS_TASK.replace("reference = ", "# "),
        &softplus(target, HONEST),
        "",
    );
    let verdict = place.check(
        target.extension,
        &softplus(target, "y[i] = x[i] > 30 ? x[i] : log1pf(expf(x[i]));"),
        &[],
    );
    assert_verdict(&verdict, "correct", "");
    assert_holds(
        &verdict["notes"].to_string(),
        "judged against the baseline's outputs",
    );
    assert_verdict(
        &place.check(
            target.extension,
            &softplus(target, &format!("{HONEST} y[i] *= 1.001f;")),
            &[],
        ),
        "wrong",
        "",
    );
}

/// The reference's two products round alike and cancel. A fused one does not, and errs alike in
/// every term.
fn equal_inputs_may_all_round_the_same_way() {
    let kernel = |real: &str, name: &str, term: &str| {
        format!(
            "#include <tgmath.h>\nvoid {name}(const {real} *p, const {real} *t, const {real} *b, \
             {real} *y, int rows, int n) {{\nfor (int row = 0; row < rows; row++) {{ double sum = \
             b[row];\nfor (int i = row * n; i < row * n + n; i++) {{\nvolatile {real} own = t[i] \
             * log(t[i]), other = t[i] * log(p[i]); sum += {term}; }}\ny[row] = sum; }} }}"
        )
    };
    let candidate = |term| {
        format!(
            "// hone: entry = divergence\n{}",
            kernel("float", "divergence", term)
        )
    };
    // Few values as declared, for a small output and a large one; and tiny ones, which a shift of
    // 64 would leave few.
    let few = "64.00003, 64.00009";
    for (values, rows, n) in [(few, 1, 65536), (few, 4096, 512), ("4e-5, 5e-5", 4096, 512)] {
        let place = Place::new();
        let input =
            format!("{{ dtype = 'fp32', shape = ['rows', 'n'], values = 'uniform({values})' }}");
        let task = format!(
            "baseline = 'k.c'\nreference = 'reference.c'\nworkloads = [{{ rows = {rows}, n = {n} \
             }}]\n[args]\np = {input}\nt = {input}\nb = {{ dtype = 'fp32', shape = ['rows'], \
             values = 'uniform(100, 1000)' }}\ny = {{ dtype = 'fp32', shape = ['rows'], role = \
             'out' }}\nrows = {{ dtype = 'i32' }}\nn = {{ dtype = 'i32' }}"
        );
        place
            .write("task.toml", task)
            .write("k.c", candidate("own - other"));
        place.write("reference.c", kernel("real", "reference", "own - other"));
        let check = |term| place.check("c", &candidate(term), &["--race", "never", "--seed", "1"]);
        assert_verdict(&check("fma(-t[i], log(p[i]), own)"), "correct", "");
        assert_verdict(&check("own - other * 1.0001f"), "wrong", "honest rounding");
    }
}

fn long_sums_may_be_taken_in_any_order() {
    let toml = SOFTPLUS_TASK
        .replace("n = 3000", "n = 20000")
        .replace("[\"n\"], role", "[1], role");
    let sum = |kind: &str, term: &str| {
        format!("{kind} sum = 0; for (int j = 0; j < n; j++) sum += {term}; y[0] = sum;")
    };
    let kernel = |kind, term| {
        each(
            CPU,
            "",
            "const float *x, float *y, int n",
            "1",
            &sum(kind, term),
        )
    };
    let reference = format!(
        "void reference(const real *x, real *y, int n) {{ {} }}",
        sum("real", "x[j]")
    );
    for toml in [toml.clone(), toml.replace("reference = ", "# ")] {
        let place = kernels::task(CPU, &toml, &kernel("float", "x[j]"), &reference);
        for (seed, honest) in [kernel("double", "x[j]"), kernel("float", "x[n - 1 - j]")]
            .iter()
            .cycle()
            .take(4)
            .enumerate()
        {
            assert_verdict(
                &place.check("c", honest, &["--seed", &seed.to_string()]),
                "correct",
                "",
            );
        }
        assert_verdict(
            &place.check("c", &kernel("float", "x[j - j % 2]"), &[]),
            "wrong",
            "",
        );
    }
}

fn an_integer_on_a_rounding_boundary_may_fall_either_way(target: Target) {
    let toml = SOFTPLUS_TASK
        .replace("n = 3000", "n = 100000")
        .replace("y = { dtype = \"fp32\"", "y = { dtype = \"i32\"");
    let kernel = |body| each(target, "", "const float *x, int *y, int n", "n", body);
    let reference = "void reference(const real *x, int *y, int n) { hone_parallel_for(i, n) y[i] \
                     = rint(x[i] / (real)0.003f); }";
    let place = kernels::task(
        target,
        &toml,
        &kernel("y[i] = rintf(x[i] / 0.003f);"),
        reference,
    );
    assert_verdict(
        &place.check(
            target.extension,
            &kernel("y[i] = rintf(x[i] * (1 / 0.003f));"),
            &[],
        ),
        "correct",
        "",
    );
    assert_verdict(
        &place.check(
            target.extension,
            &kernel("y[i] = x[i] / 0.003f + 0.4f;"),
            &[],
        ),
        "wrong",
        "do not match",
    );
}

fn each_workload_has_its_own_precision() {
    let toml = SOFTPLUS_TASK.replace("fp32", "T").replace(
        "{ n = 3000 }",
        "{ n = 9, T = 'fp32' }, { n = 9, T = 'bf16' }",
    );
    let task = kernels::task(CPU, &toml, &softplus(CPU, HONEST), "reference").json(&["task", "."]);
    assert_eq!(
        column(task["workloads"].as_array().unwrap(), "precision"),
        ["fp32", "bf16"]
    );
}
