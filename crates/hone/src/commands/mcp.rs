//! `hone mcp`: the loop's steps and a round's tools, over the Model Context Protocol.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hone_agent::{
    Arguments, Halt, ROUND_VARIABLE, ReplyKind, Step, StepApi, TOOLS, ToolReply, ToolRequest,
    lookup,
};
use hone_core::{Blame, Context, Error, Result, secrets, text};
use hone_ledger::{Ending, Ledger};
use hone_llm::Tool;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{Status, run, steps};
use crate::options::Globals;

/// After this long without a call, the run's lock and the GPU's memory are released.
const IDLE: Duration = Duration::from_secs(300);
const MAX_ROWS: usize = 50;

const NEXT: Tool = Tool {
    optional: &[("from", "Begin from this attempt, and not from the best.")],
    ..Tool::new(
        "next",
        "Begin a round, and get its brief: the task, the kernel to edit, its profile, and what \
         has been tried.",
    )
};
/// The further tools of a client that drives runs itself.
const RUN_TOOLS: &[Tool] = &[
    Tool {
        required: &[(
            "task",
            "A built-in task's name, or the path of a task's file or folder.",
        )],
        ..Tool::new("start", "Begin a run on a task. Call `next` then.")
    },
    Tool::new("runs", "List the latest runs."),
    Tool::new(
        "attempts",
        "List a run's latest attempts, with their verdicts.",
    ),
    Tool::new(
        "finish",
        "Measure the best kernel against the baseline, and end the run.",
    ),
];

/// Offer the loop to a coding agent over MCP, on standard input and output
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hone mcp\n  claude mcp add hone -- hone mcp")]
pub struct Args {
    /// The run that a call means if it names none
    #[arg(default_value = "last")]
    run: String,
    #[arg(long, env = ROUND_VARIABLE, hide = true)]
    round: Option<PathBuf>,
}

/// What a client asks for.
enum Request {
    Start { task: String },
    Runs,
    Attempts,
    Step(Step),
}

impl Request {
    fn parse(tool: &str, input: &Value) -> Result<Self> {
        Ok(match tool {
            "start" => Self::Start {
                task: Arguments(input).required("task")?,
            },
            "runs" => Self::Runs,
            "attempts" => Self::Attempts,
            _ => Self::Step(Step::parse(tool, input)?),
        })
    }
}

struct Call {
    request: Request,
    /// The run that the client named, if it named one.
    run: Option<String>,
    reply: oneshot::Sender<Result<ToolReply, Halt>>,
}

/// The protocol's side. An open run belongs to one thread, so calls are passed on to the
/// [`Handler`] there.
struct Server {
    calls: mpsc::UnboundedSender<Call>,
    is_in_round: bool,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hone", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                "Makes a kernel faster, in rounds: `next` gives the brief; edit the kernel; \
                 `submit` gives the verdict, and says whether the round goes on.",
            )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listed = tools(self.is_in_round).map(|tool| {
            let mut schema = tool.schema();
            if !self.is_in_round && !["start", "runs"].contains(&tool.name) {
                schema["properties"]["run"] =
                    json!({ "type": "string", "description": "The run's id. By default, the one last worked on." });
            }
            rmcp::model::Tool::new(tool.name, tool.description, rmcp::model::object(schema))
        });
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if tools(self.is_in_round).all(|tool| tool.name != request.name) {
            let unknown = text::unknown(
                "tool",
                &request.name,
                tools(self.is_in_round).map(|tool| tool.name),
            );
            return Err(ErrorData::invalid_params(unknown.explained(), None));
        }
        let input = Value::Object(request.arguments.unwrap_or_default());
        let failure =
            |why: String| CallToolResult::error(vec![ContentBlock::text(secrets::hidden(&why))]);
        let result = match self.pass_on(&request.name, &input).await {
            Ok(ToolReply { text, json, kind }) => {
                let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
                // Some clients show a model this in place of the text, so it is left out where the
                // text is the point.
                result.structured_content = (kind != ReplyKind::Prose).then_some(json);
                result
            }
            Err(Halt::Fault(error)) => failure(error.explained()),
            Err(Halt::Deferred(deferral)) => {
                failure(format!("{}\nhint: {}", deferral.message, deferral.hint))
            }
        };
        Ok(result.into())
    }
}

impl Server {
    async fn pass_on(&self, tool: &str, input: &Value) -> Result<ToolReply, Halt> {
        let (reply, replied) = oneshot::channel();
        let call = Call {
            request: Request::parse(tool, input)?,
            run: Arguments(input).optional("run"),
            reply,
        };
        // If the handler has gone, the reply's channel closes too.
        let _ = self.calls.send(call);
        replied
            .await
            .map_err(|_| Error::machine("hone is shutting down"))?
    }
}

fn tools(is_in_round: bool) -> impl Iterator<Item = &'static Tool> {
    [&NEXT]
        .into_iter()
        .chain(TOOLS)
        .chain(if is_in_round { &[] } else { RUN_TOOLS })
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let (calls, mut called) = mpsc::unbounded_channel();
    let server = Server {
        calls,
        is_in_round: args.round.is_some(),
    }
    .serve(rmcp::transport::stdio())
    .await;
    let server = server
        .map_err(|error| Error::input(error).hint("`hone mcp` is for an MCP client to start"))?;
    let mut handler = Handler {
        globals,
        round: args.round.as_deref(),
        run: args.run.clone(),
        step_api: None,
    };
    let mut closed = std::pin::pin!(server.waiting());
    loop {
        tokio::select! {
            biased;
            Some(call) = called.recv() => {
                // A client that has given up waiting has no need of the reply.
                let _ = call.reply.send(handler.handle(call.request, call.run).await);
            }
            closed = &mut closed => return closed.map(|_| Status::Done).doing("serving MCP"),
            () = tokio::time::sleep(IDLE), if handler.step_api.is_some() => handler.step_api = None,
        }
    }
}

struct Handler<'a> {
    globals: &'a Globals,
    /// The socket of the round whose agent has started this server, if there is one.
    round: Option<&'a Path>,
    /// The run that was last worked on.
    run: String,
    /// Kept from one call to the next, so that the judge server stays warm.
    step_api: Option<StepApi>,
}

impl Handler<'_> {
    async fn handle(&mut self, request: Request, run: Option<String>) -> Result<ToolReply, Halt> {
        let run = run.unwrap_or_else(|| self.run.clone());
        match request {
            Request::Start { task } => self.start(&task).await,
            Request::Runs => {
                let (ledgers, _unreadable) = self.globals.home()?.ledgers()?;
                let records: Result<Vec<_>> = ledgers.iter().map(Ledger::record).collect();
                Ok(latest_rows("runs", &records?))
            }
            Request::Attempts => {
                let ledger = self.globals.home()?.ledger(&run)?;
                Ok(latest_rows(
                    "attempts",
                    &ledger.latest_attempts(MAX_ROWS as u32)?,
                ))
            }
            Request::Step(step) => {
                if let Some(socket) = self.round {
                    return Ok(hone_agent::ask_round(socket, &step).await?);
                }
                match self.look_up_without_run(&run, &step).await? {
                    Some(reply) => Ok(reply),
                    None => self.step(&run, step).await,
                }
            }
        }
    }

    async fn start(&mut self, task: &str) -> Result<ToolReply, Halt> {
        self.step_api = None;
        let summary = run::start_by_hand(task, self.globals)
            .await?
            .into_result()?;
        self.run.clone_from(&summary.record.run);
        let text = match summary.record.stopped {
            None | Some(Ending::Manual) => format!("Run {} has begun. Call `next`.", self.run),
            Some(why) => format!("Run {} has stopped: {why}.", self.run),
        };
        let json = json!({
            "run": self.run,
            "repo": summary.repo,
            "stopped": summary.record.stopped,
            "headroom": summary.headroom,
        });
        let kind = ReplyKind::Data;
        Ok(ToolReply { text, json, kind })
    }

    /// The library needs no run. But a run that waits for this client logs what is read, and then
    /// this returns `None`, as it does for any other step.
    async fn look_up_without_run(&self, run: &str, step: &Step) -> Result<Option<ToolReply>> {
        let Step::Tool { request, .. } = step else {
            return Ok(None);
        };
        let home = self.globals.home()?;
        let is_logged = || {
            let record = home.ledger(run).and_then(|ledger| ledger.record());
            record.is_ok_and(|record| record.stopped == Some(Ending::Manual))
        };
        let library = || super::knowledge::library::open(self.globals);
        Ok(match request {
            ToolRequest::Search(query) if !is_logged() => Some(lookup::search(
                &library()?,
                query,
                lookup::MAX_HITS,
                &|_| true,
            )?),
            ToolRequest::ReadSource(query) if !is_logged() => Some(ToolReply::plain(
                lookup::open(&library()?, query).await?.text,
            )),
            _ => None,
        })
    }

    async fn step(&mut self, run: &str, step: Step) -> Result<ToolReply, Halt> {
        let run = steps::started(self.globals, run).await?;
        self.run = self.globals.home()?.ledger(&run)?.record()?.run;
        let api = match self.step_api.take().filter(|api| api.run_id() == self.run) {
            Some(api) => api,
            // Standard output belongs to the protocol, so no progress is shown.
            None => steps::step_api(self.globals, &self.run, |_| {}).await?,
        };
        let is_last = matches!(step, Step::Finish);
        let reply = api.call(step).await;
        // After the machine's fault, the judge server may be gone.
        let is_broken = matches!(&reply, Err(Halt::Fault(error)) if error.blame == Blame::Machine);
        if !is_last && !is_broken {
            self.step_api = Some(api);
        }
        reply
    }
}

fn latest_rows(name: &str, rows: &[impl Serialize]) -> ToolReply {
    let json = json!({ name: rows[rows.len().saturating_sub(MAX_ROWS)..] });
    ToolReply {
        text: json.to_string(),
        json,
        kind: ReplyKind::Data,
    }
}
