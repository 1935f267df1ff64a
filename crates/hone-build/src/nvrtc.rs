//! NVRTC in confined processes that stay warm: a process's first build costs 0.4 s, and its next a
//! tenth.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use hone_core::Result;
use hone_core::verdict::Failure;
use hone_device::nvrtc::{Compiled, Nvrtc};
use hone_sandbox::channel::{Channel, Silence};
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders};
use serde::{Deserialize, Serialize};

use super::compile::Order;
use super::diagnostics;
use super::ptx::{self, Kernel};
use crate::stop::Judged;

#[derive(Serialize, Deserialize)]
struct Request {
    folder: PathBuf,
    unit: String,
    entry: Option<String>,
    flags: Vec<String>,
}

struct Server {
    child: Child,
    channel: Channel,
}

/// The idle ones. The last used is taken first.
#[derive(Default)]
pub struct Servers(Mutex<Vec<Server>>);

impl Servers {
    /// Returns the cubin and its kernels.
    pub fn compile(&self, order: &Order) -> Judged<(Vec<u8>, Vec<Kernel>)> {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let warm = idle().pop();
        let mut server = warm.map_or_else(|| Server::start(order), Ok)?;
        let folder = tempfile::tempdir_in(server.child.folders.given())?;
        order.sandbox.lay_out(folder.path())?;
        let recipe = order.recipe;
        let request = Request {
            folder: folder.path().to_owned(),
            unit: recipe.unit.clone(),
            entry: recipe.entry.clone(),
            flags: order.flags.clone(),
        };
        let answer = server
            .channel
            .send(&request, None)
            .and_then(|()| server.channel.receive(Some(order.sandbox.deadline)));
        let answer: Result<Result<Compiled, String>> = answer.map_err(|silence| match silence {
            Silence::Late => order.sandbox.too_slow(),
            _ => Failure::BuildFailed.because(format!(
                "NVRTC crashed on this source: {}",
                server.child.last_output(1000)
            )),
        })?;
        idle().push(server);
        let compiled = answer?
            .map_err(|log| Failure::BuildFailed.because(diagnostics::trim(&log, &recipe.files)))?;
        let mut kernels = ptx::kernels(&compiled.ptx);
        kernels.retain(|kernel| {
            compiled
                .symbol
                .as_ref()
                .is_none_or(|symbol| *symbol == kernel.symbol)
        });
        Ok((compiled.cubin.0.to_vec(), kernels))
    }
}

impl Server {
    fn start(order: &Order) -> Result<Self> {
        let (mut channel, stdin) = Channel::pair()?;
        let command = [
            hone_sandbox::own_program()?,
            hone_sandbox::INTERNAL.into(),
            "nvrtc".into(),
        ];
        let mut child = Child::spawn(
            &command,
            Policy::reading(order.sandbox.readable.clone()),
            Folders::new(order.sandbox.scratch)?,
            stdin.into(),
        )?;
        let sent = channel.send(&(&order.tool.path, &order.tool.companion), None);
        let loaded: Result<Result<()>, _> =
            sent.and_then(|()| channel.receive(Some(order.sandbox.deadline)));
        loaded.map_err(|_| child.failed_to_start("NVRTC"))??;
        Ok(Self { child, channel })
    }
}

pub fn serve() -> Result<()> {
    let mut channel = Channel::to_parent()?;
    let Ok((library, builtins)) = channel.receive::<(PathBuf, Option<PathBuf>)>(None) else {
        return Ok(());
    };
    let nvrtc = Nvrtc::load(&library, builtins.as_deref());
    let mut sent = channel.send(&nvrtc.as_ref().map(drop), None);
    let nvrtc = nvrtc?;
    while let Ok(request) = sent.and_then(|()| channel.receive::<Request>(None)) {
        let compile = || {
            // From there, messages name files as the candidate does.
            std::env::set_current_dir(&request.folder)?;
            let source = fs_err::read_to_string(&request.unit)?;
            nvrtc.compile(
                &request.unit,
                &source,
                request.entry.as_deref(),
                &request.flags,
            )
        };
        sent = channel.send(&compile(), None);
    }
    Ok(())
}
