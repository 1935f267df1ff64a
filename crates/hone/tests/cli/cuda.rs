//! What only a GPU has: shared memory, clusters, streams and graphs.

use crate::support::kernels::{HONEST, softplus, softplus_task};
use crate::support::{CUDA, Output, Running, assert_holds, assert_verdict, interpreter, until};

tests! {
    dynamic_shared_memory_and_clusters_are_launched: Gpu,
    launchers_run_in_a_graph_if_they_can: Gpu,
    the_neighbours_time_is_taken_out_of_a_calls: QuietGpu,
    a_busy_gpu_gives_no_verdict: WholeGpu,
    a_full_gpu_gives_no_verdict: WholeGpu & Torch,
    a_workspace_with_no_room_gives_no_verdict: WholeGpu & Torch,
}

fn dynamic_shared_memory_and_clusters_are_launched() {
    // Each block reads its inputs out of the far end of its partner's shared memory.
    let kernel = "// hone: grid = round_up(cdiv(n, 64), 2); block = 64; cluster = 2; shared = \
                  100000
        #include <cooperative_groups.h>
        __global__ void kernel(const float *x, float *y, int n) {
            extern __shared__ float shared[];
            auto cluster = cooperative_groups::this_cluster();
            int own = blockIdx.x * 64 + threadIdx.x, partners = own ^ 64;
            shared[24900 + threadIdx.x] = partners < n ? x[partners] : 0;
            cluster.sync();
            float v = cluster.map_shared_rank(shared, cluster.block_rank() ^ 1)[24900 + \
                  threadIdx.x];
            cluster.sync();
            if (own < n) y[own] = fmaxf(v, 0) + log1pf(expf(-fabsf(v)));
        }";
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let check = |from: &str, to: &str| place.check("cu", &kernel.replace(from, to), &[]);
    assert_verdict(&check("", ""), "correct", "");
    assert_verdict(
        &check("100000", "1000000"),
        "build_failed",
        "of shared memory, and this GPU has",
    );
    assert_verdict(
        &check("cluster = 2", "cluster = 5"),
        "build_failed",
        "not a multiple of the cluster",
    );
    assert_verdict(
        &check("block = 64", "block = 2048"),
        "build_failed",
        "the block has 2048 threads",
    );
}

fn the_neighbours_time_is_taken_out_of_a_calls() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let timed = |rule| {
        let flags = ["--rule", rule, "--race", "always"];
        let verdict = place.check_speed("cu", &softplus(CUDA, HONEST), &flags);
        let seconds = verdict["workloads"][0]["candidate_seconds"].as_f64();
        (
            verdict["environment"]["in_context"] == true,
            seconds.unwrap(),
        )
    };
    let (in_context, between_neighbours) = timed("timing=in-context");
    assert!(in_context);
    let (in_context, back_to_back) = timed("timing=back-to-back");
    assert!(!in_context);
    // A neighbour lasts over 3.5 µs.
    let difference = between_neighbours - back_to_back;
    assert!(difference.abs() < 1.5e-6, "{difference}");
}

fn launchers_run_in_a_graph_if_they_can() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let check = |header: &str, host: &str| {
        let kernel = softplus(CUDA, HONEST).replace("grid = cdiv(n, 64); block = 64", header);
        place.check("cu", &format!("{kernel}\n{host}"), &[])
    };
    let with_workspace = check(
        "workspace = 4 * n",
        "#include <cuda.h>\n#include <hone.h>
        int hone_launch(const hone_call *call) {
            int n = hone_size_of(call, \"n\"), version;
            if (cuDriverGetVersion(&version)) return 1;
            cudaStream_t stream = (cudaStream_t)call->stream;
            cudaMemcpyAsync(call->workspace, call->args[0].data, 4 * n, cudaMemcpyDeviceToDevice, \
         stream);
            kernel<<<(n + 63) / 64, 64, 0, stream>>>((float *)call->workspace, (float \
         *)call->args[1].data, n);
            return cudaGetLastError();
        }",
    );
    let plain = |rest: &str| {
        check(
            "entry = run",
            &format!("void run(float *x, float *y, int n) {{ kernel<<<(n + 63) / 64, {rest} }}"),
        )
    };
    let captured = plain("64>>>(x, y, n);");
    let synchronizing = plain("64>>>(x, y, n); cudaDeviceSynchronize();");
    for (verdict, method) in [
        (&with_workspace, "graph"),
        (&captured, "graph"),
        (&synchronizing, "eager"),
    ] {
        assert_verdict(verdict, "correct", "");
        assert_eq!(verdict["workloads"][0]["method"], method);
    }
    assert_holds(&synchronizing["notes"].to_string(), "both ran eagerly");
    let demanding = place.run(&[
        "check",
        ".",
        "candidate.cu",
        "--quick",
        "--rule",
        "launch=graph",
    ]);
    assert_holds(&demanding.exits(1).stdout, "this cannot be captured");
    assert_verdict(
        &plain("4096>>>(x, y, n);"),
        "crashed",
        "the launcher returned",
    );
}

fn a_busy_gpu_gives_no_verdict() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    place.write(
        "hog.cu",
        softplus(CUDA, "while (((volatile float *)x)[i] > -1) {}"),
    );
    // With a lock of its own, it is as foreign as any other program.
    let mut hog = place.command(&["check", ".", "hog.cu", "--quick", "--timeout", "60s"]);
    let mut hog = hog
        .env("HONE_LOCKS", place.path(""))
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let check = || {
        Output::of(&mut place.command(&[
            "check",
            ".",
            "kernel.cu",
            "--quick",
            "--race",
            "always",
            "--timeout",
            "0.5",
        ]))
    };
    // The hog takes a while to begin.
    let refusal = (0..5).map(|_| check()).find(|output| output.code != 0);
    hog.kill().and_then(|()| hog.wait()).unwrap();
    assert_holds(
        &refusal.unwrap().exits(3).stderr,
        "another process has the GPU",
    );
}

fn a_full_gpu_gives_no_verdict() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let taking = |share: f64| {
        format!(
            "torch.empty(int({share} * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, \
             device='cuda')"
        )
    };
    let kernel = |share| {
        format!(
            "# hone: entry = run\nimport torch\ndef run(x): {}",
            taking(share)
        )
    };
    assert_verdict(
        &place.check("py", &kernel(2.0), &[]),
        "crashed",
        "OutOfMemoryError",
    );

    let _hog = filling_the_gpu();
    let refusal = place
        .write("k.py", kernel(0.3))
        .run(&["check", ".", "k.py", "--quick"])
        .exits(3);
    assert_holds(
        &refusal.stderr,
        "ran out of memory, while other processes held",
    );
}

/// A process that holds three quarters of its memory, and says how much there is in all.
fn filling_the_gpu() -> (Running, u64) {
    let script = "import sys, time, torch\ntotal = torch.cuda.mem_get_info()[1]\nheld = \
                  torch.empty(int(0.76 * total), dtype=torch.uint8, device='cuda')\nprint(f'of \
                  {total} bytes', file=sys.stderr)\ntime.sleep(180)";
    let hog = Running::start(std::process::Command::new(interpreter()).args(["-c", script]));
    until("its memory", || hog.stderr().ends_with(" bytes\n"));
    let total = hog
        .stderr()
        .split_whitespace()
        .nth_back(1)
        .unwrap()
        .parse()
        .unwrap();
    (hog, total)
}

fn a_workspace_with_no_room_gives_no_verdict() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let (_hog, total) = filling_the_gpu();
    let kernel = softplus(CUDA, HONEST).replace("int n)", "int n, void *workspace)");
    place.write(
        "k.cu",
        format!("// hone: workspace = {}\n{kernel}", total / 4),
    );
    let refusal = place.run(&["check", ".", "k.cu", "--quick"]).exits(3);
    assert_holds(
        &refusal.stderr,
        "ran out of memory, while other processes held",
    );
}
