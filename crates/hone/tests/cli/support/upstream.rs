//! Other people's repositories, and a scripted GitHub on loopback.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use tokio::runtime::Runtime;
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

pub const MIT: &str = "// SPDX-License-Identifier: MIT\n// Copyright (c) 2024 The Project\n";

pub struct Upstream {
    pub folder: PathBuf,
    git: git2::Repository,
}

impl Upstream {
    pub fn new(folder: PathBuf) -> Self {
        let upstream = Self {
            git: git2::Repository::init(&folder).unwrap(),
            folder,
        };
        upstream.commit("Begin", &[("README.md", "Kernels.\n")]);
        upstream
    }

    /// Returns the commit's id.
    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        let mut index = self.git.index().unwrap();
        for (path, text) in files {
            fs::create_dir_all(self.folder.join(path).parent().unwrap()).unwrap();
            fs::write(self.folder.join(path), text).unwrap();
            index.add_path(path.as_ref()).unwrap();
        }
        let tree = self.git.find_tree(index.write_tree().unwrap()).unwrap();
        let who = git2::Signature::now("them", "them@localhost").unwrap();
        let parent = self.git.head().ok();
        let parent = parent.map(|head| head.peel_to_commit().unwrap());
        self.git
            .commit(
                Some("HEAD"),
                &who,
                &who,
                message,
                &tree,
                &Vec::from_iter(&parent),
            )
            .unwrap()
            .to_string()
    }

    /// Pull request `number`, which adds a kernel that passes the filter.
    pub fn merge(&self, number: usize, name: &str) -> String {
        self.commit(
            &format!("Tidy up (#{number})"),
            &[(&format!("csrc/{name}.cu"), &kernel(name))],
        )
    }
}

pub fn kernel(name: &str) -> String {
    format!(
        "{MIT}__global__ void {name}(float *x) {{\n  x[0] += __shfl_xor_sync(~0u, x[0], 1);\n}}\n"
    )
}

pub struct GitHub {
    mock: MockServer,
    runtime: Runtime,
}

impl GitHub {
    /// `answer` is given each request, and the server's own address.
    pub fn answering(
        answer: impl FnMut(&Request, &str) -> ResponseTemplate + Send + 'static,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let mock = runtime.block_on(MockServer::builder().start());
        let answer = Mutex::new(answer);
        let address = mock.uri();
        let respond = move |request: &Request| answer.lock().unwrap()(request, &address);
        runtime.block_on(
            Mock::given(matchers::any())
                .respond_with(respond)
                .mount(&mock),
        );
        Self { mock, runtime }
    }

    pub fn address(&self) -> String {
        self.mock.uri()
    }

    /// Makes it the only GitHub that `command` knows.
    pub fn serving<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let address = self.address();
        command
            .env_remove("HONE_OFFLINE")
            .env("GITHUB_API_URL", &address)
            .env("GITHUB_SERVER_URL", &address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.runtime
            .block_on(self.mock.received_requests())
            .unwrap()
    }
}
