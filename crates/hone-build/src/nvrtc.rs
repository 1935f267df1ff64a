//! Running NVRTC in confined server processes, which are reused: a process's first build costs
//! 0.4 s, and later ones a tenth of that.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hone_core::verdict::Failure;
use hone_core::{Error, JudgeResult, Result};
use hone_device::nvrtc::{Compiled, Nvrtc, NvrtcOutcome};
use hone_sandbox::channel::{Channel, ChannelError};
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders};
use serde::{Deserialize, Serialize};

use crate::compile::{Compilation, CompilerOutput};
use crate::{diagnostics, ptx};

/// The first message to a server.
#[derive(Serialize, Deserialize)]
struct LoadRequest {
    library: PathBuf,
    builtins: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct CompileRequest {
    folder: PathBuf,
    unit: String,
    entry: Option<String>,
    flags: Vec<String>,
}

#[derive(Serialize, Deserialize)]
enum CompileReply {
    Compiled(Compiled),
    SourceError { log: String },
    Failed(Error),
}

/// The servers that are idle. The one that was used last is taken first.
#[derive(Default)]
pub struct NvrtcPool(Mutex<Vec<NvrtcServer>>);

impl NvrtcPool {
    pub fn compile(&self, compilation: &Compilation) -> JudgeResult<CompilerOutput> {
        let idle = self.idle().pop();
        let mut server = match idle {
            Some(server) => server,
            None => NvrtcServer::start(compilation)?,
        };
        let reply = server.compile(compilation)?;
        self.idle().push(server);
        let compiled = match reply {
            CompileReply::Compiled(compiled) => compiled,
            CompileReply::SourceError { log } => {
                let reason = diagnostics::trim(&log, &compilation.recipe.files);
                return Err(Failure::BuildFailed.because(reason).into());
            }
            CompileReply::Failed(error) => return Err(error.into()),
        };
        let mut kernels = ptx::kernels(&compiled.ptx);
        if let Some(symbol) = &compiled.symbol {
            kernels.retain(|kernel| kernel.symbol == *symbol);
        }
        Ok(CompilerOutput {
            code: compiled.cubin.0.to_vec(),
            kernels,
        })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<NvrtcServer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct NvrtcServer {
    child: Child,
    channel: Channel,
}

impl NvrtcServer {
    fn start(Compilation { tool, sandbox, .. }: &Compilation) -> Result<Self> {
        let (mut channel, stdin) = Channel::pair()?;
        let command = [
            hone_sandbox::own_program()?,
            hone_sandbox::INTERNAL.into(),
            "nvrtc".into(),
        ];
        let policy = Policy::reading(sandbox.readable.clone());
        let folders = Folders::new(sandbox.scratch)?;
        let mut child = Child::spawn(&command, policy, folders, stdin.into())?;
        let request = LoadRequest {
            library: tool.path.clone(),
            builtins: tool.companion.clone(),
        };
        let load_error: Option<Error> = channel
            .send(&request, None)
            .and_then(|()| channel.receive(Some(sandbox.timeout)))
            .map_err(|_| child.failed_to_start("NVRTC"))?;
        match load_error {
            Some(error) => Err(error),
            None => Ok(Self { child, channel }),
        }
    }

    /// After an `Err`, the server must not be used again.
    fn compile(&mut self, compilation: &Compilation) -> JudgeResult<CompileReply> {
        let Compilation {
            recipe, sandbox, ..
        } = compilation;
        let folder = tempfile::tempdir_in(self.child.folders.given())?;
        sandbox.write_files(folder.path())?;
        let request = CompileRequest {
            folder: folder.path().to_owned(),
            unit: recipe.unit.clone(),
            entry: recipe.entry.clone(),
            flags: compilation.flags.clone(),
        };
        let sent = self.channel.send(&request, None);
        match sent.and_then(|()| self.channel.receive(Some(sandbox.timeout))) {
            Ok(reply) => Ok(reply),
            Err(ChannelError::Late) => Err(sandbox.timed_out().into()),
            Err(_) => {
                let output = self.child.last_output(1000);
                let reason = format!("NVRTC crashed on this source: {output}");
                Err(Failure::BuildFailed.because(reason).into())
            }
        }
    }
}

/// The server's side: answers requests until its parent goes away.
pub fn serve() -> Result<()> {
    let mut channel = Channel::to_parent()?;
    let Ok(LoadRequest { library, builtins }) = channel.receive(None) else {
        return Ok(());
    };
    let nvrtc = Nvrtc::load(&library, builtins.as_deref());
    let mut sent = channel.send(&nvrtc.as_ref().err(), None);
    let nvrtc = nvrtc?;
    while sent.is_ok()
        && let Ok(request) = channel.receive(None)
    {
        let reply = answer(&nvrtc, &request).unwrap_or_else(CompileReply::Failed);
        sent = channel.send(&reply, None);
    }
    Ok(())
}

fn answer(nvrtc: &Nvrtc, request: &CompileRequest) -> Result<CompileReply> {
    // In that folder, NVRTC's messages name files by the candidate's own paths.
    std::env::set_current_dir(&request.folder)?;
    let source = fs_err::read_to_string(&request.unit)?;
    let entry = request.entry.as_deref();
    match nvrtc.compile(&request.unit, &source, entry, &request.flags)? {
        NvrtcOutcome::Compiled(compiled) => Ok(CompileReply::Compiled(compiled)),
        NvrtcOutcome::SourceError(log) => Ok(CompileReply::SourceError { log }),
    }
}
