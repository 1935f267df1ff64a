//! `hone run` against a real llama.cpp server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::support::kernels::slow_task;
use crate::support::server::{APIS, KEY};
use crate::support::{CPU, Output};

tests! {
    a_real_server_completes_rounds_over_each_api: Llama,
}

struct Llama(Child);

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The model is far too small to write a kernel. This tests the protocols, and the paths that
/// reject.
fn a_real_server_completes_rounds_over_each_api() {
    let folder = PathBuf::from(std::env::var_os("HONE_TEST_LLAMA").unwrap());
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut server = Command::new(folder.join("llama-server"));
    server.arg("-m").arg(folder.join("model.gguf")).args([
        "--host",
        "127.0.0.1",
        "--port",
        &address.port().to_string(),
    ]);
    server.args([
        "-c",
        "3072",
        "-np",
        "1",
        "-t",
        "1",
        "--jinja",
        "--offline",
        "--api-key",
        KEY,
    ]);
    let _server = Llama(
        server
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let is_ready = || {
        std::thread::sleep(Duration::from_millis(200));
        let mut stream = TcpStream::connect(address).ok()?;
        let mut answer = String::new();
        stream
            .write_all(b"GET /health HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut answer))
            .ok()?;
        answer.contains(" 200 ").then_some(())
    };
    assert!(
        (0..300).any(|_| is_ready().is_some()),
        "llama-server did not start"
    );

    let url = format!("http://{address}");
    for api in APIS {
        let place = slow_task(CPU);
        let is_anthropic = api == "messages";
        let (choice, variable) = if is_anthropic {
            (["--agent", "anthropic"], "ANTHROPIC_API_KEY")
        } else {
            (["--api", api], "OPENAI_API_KEY")
        };
        // Reading the whole of a brief would take this server minutes.
        place
            .write("short/system.md", "Make it faster.")
            .write("short/brief.md", "{{ files[0].text }}");
        let args = [
            "run",
            ".",
            "--json",
            choice[0],
            choice[1],
            "--base-url",
            &url,
            "--model",
            "small",
            "--rounds",
            "1",
            "--max-tokens",
            "48",
            "--prompts",
            "short",
            "--key-variable",
            variable,
        ];
        let output = Output::of(place.command(&args).env(variable, KEY));
        let calls = place.list(&["ledger", "transcript", "last"]);
        // It may well ramble past the limit.
        let is_cut_off =
            calls.last().unwrap()["reply"]["truncated"] == true && output.json()["attempts"] == 0;
        let summary = output.exits(if is_cut_off { 3 } else { 0 }).json();
        let stopped = if is_cut_off { "failed" } else { "rounds" };
        assert_eq!(summary["stopped"], json!(stopped));
        assert_eq!(summary["usd"], json!(null));
        assert!(
            summary["input_tokens"].as_u64() > Some(500)
                && summary["output_tokens"].as_u64() > Some(0),
            "{summary:#}"
        );
        assert!(
            calls.len() > 1 && calls.iter().all(|call| call["state"] == "answered"),
            "{calls:#?}"
        );
        place.write("short/system.md", "Many words. ".repeat(3000));
        Output::of(place.command(&args).env(variable, KEY)).refuses("a longer context");
        Output::of(place.command(&args).env(variable, "wrong"))
            .refuses(&format!("check {variable}"));
    }
}
