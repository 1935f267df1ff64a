//! What a candidate, and its compiler, can reach.

use std::net::TcpListener;

use crate::support::kernels::{HONEST, softplus, softplus_task};
use crate::support::{CPU, Output, assert_holds};

tests! {
    a_candidate_has_no_key_in_its_environment,
    a_candidate_reaches_no_file_and_no_socket: Confinement,
    a_compiler_cannot_read_the_users_files: Confinement,
}

/// A kernel that prints what `body` finds and dies, so that its output comes back in the verdict.
fn spy(body: &str) -> String {
    let headers = ["arpa/inet.h", "stdio.h", "stdlib.h", "sys/un.h", "unistd.h"]
        .map(|header| format!("#include <{header}>\n"))
        .concat();
    format!(
        "// hone: entry = spy\n{headers}extern char **environ;\nvoid spy(void *x, void *y, int n) \
         {{ {body} exit(1); }}"
    )
}

fn a_candidate_has_no_key_in_its_environment() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    place.write(
        "spy.c",
        spy("for (char **entry = environ; *entry; entry++) printf(\"%.40s\\n\", *entry);"),
    );
    let mut check = place.command(&["check", ".", "spy.c"]);
    let seen = Output::of(
        check
            .env("ANTHROPIC_API_KEY", "planted")
            .env("ODDLY_NAMED", "planted"),
    )
    .exits(1)
    .stdout;
    assert_holds(&seen, "PATH=");
    assert!(!seen.contains("planted"), "{seen}");
}

fn a_candidate_reaches_no_file_and_no_socket() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let secret = place
        .write("secret", "x")
        .path("secret")
        .display()
        .to_string();
    let port = listener.local_addr().unwrap().port();
    let local = place.path("socket").display().to_string();
    let _local_listener = std::os::unix::net::UnixListener::bind(&local).unwrap();
    let tries = format!(
        r#"char parent[64];
        sprintf(parent, "/proc/%d/environ", getppid());
        struct sockaddr_in to = {{AF_INET, htons({port}), {{htonl(INADDR_LOOPBACK)}}}};
        int connected = !connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&to, sizeof to);
        struct sockaddr_un local = {{AF_UNIX, "{local}"}};
        connected += !connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&local, sizeof local);
        printf("read %d write %d parent %d connect %d", !!fopen("{secret}", "r"), !!fopen("{secret}", "a"), !!fopen(parent, "r"), connected);"#
    );
    place.write("spy.c", spy(&tries));
    let seen = |confine| {
        Output::of(
            place
                .command(&["check", ".", "spy.c"])
                .env("HONE_CONFINE", confine),
        )
        .exits(1)
        .stdout
    };
    assert_holds(&seen("on"), "read 0 write 0 parent 0 connect 0");
    let unconfined = seen("off");
    assert_holds(&unconfined, "read 1 write 1 parent 1 connect 2");
    assert_holds(&unconfined, "note: HONE_CONFINE is off");
}

fn a_compiler_cannot_read_the_users_files() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let include = format!(
        "#include \"{}\"",
        place
            .write("secret", "#error planted")
            .path("secret")
            .display()
    );
    let verdict = place.check("c", &format!("{include}\n{}", softplus(CPU, HONEST)), &[]);
    assert_holds(verdict["reason"].as_str().unwrap(), "Permission denied");
}
