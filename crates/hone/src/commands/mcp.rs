//! `hone mcp`: the loop's steps and a round's tools, over the Model Context Protocol.

use std::path::PathBuf;
use std::time::Duration;

use hone_agent::research::lookup;
use hone_agent::tools::{Input, Said, TOOLS, Tool};
use hone_agent::{Ending, Event, ROUND_VARIABLE, StepApi};
use hone_core::{Context, Error, Result, text};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{Status, run, steps};
use crate::options::Globals;

/// After so long without a call, the run and the GPU's memory are let go.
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
/// For a client that drives runs itself.
const OF_RUNS: &[Tool] = &[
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

type Call = (String, Value, oneshot::Sender<Result<Said>>);

/// A session belongs to one thread, so calls are passed to the loop that holds it.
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
                 `submit` gives the verdict.",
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
        let (mut input, (answer, answered)) = (
            Value::Object(request.arguments.unwrap_or_default()),
            oneshot::channel(),
        );
        input["via"] = json!("mcp");
        // If the loop has ended, so has the channel of the answer.
        let _ = self.calls.send((request.name.into_owned(), input, answer));
        let result = match answered
            .await
            .unwrap_or_else(|_| Err(Error::machine("hone is shutting down")))
        {
            Ok(Said { text, json }) => {
                let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
                // Some clients show a model this in place of the text, so it is left out where the
                // text is the point.
                result.structured_content = ["text", "brief", "bottleneck"]
                    .iter()
                    .all(|field| json.get(field).is_none())
                    .then_some(json);
                result
            }
            Err(error) => CallToolResult::error(vec![ContentBlock::text(
                crate::output::without_secrets(&error).explained(),
            )]),
        };
        Ok(result.into())
    }
}

fn tools(is_in_round: bool) -> impl Iterator<Item = &'static Tool> {
    [&NEXT]
        .into_iter()
        .chain(TOOLS)
        .chain(if is_in_round { &[] } else { OF_RUNS })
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
    let mut clerk = Clerk {
        globals,
        run: args.run.clone(),
        step_api: None,
    };
    let mut closed = std::pin::pin!(server.waiting());
    loop {
        tokio::select! {
            biased;
            Some((tool, input, answer)) = called.recv() => {
                // A client that has given up waiting has no need of it.
                let _ = answer.send(match &args.round {
                    Some(socket) => hone_agent::ask_round(socket, &tool, &input).await,
                    None => clerk.call(&tool, &input).await,
                });
            }
            closed = &mut closed => return closed.map(|_| Status::Done).doing("serving MCP"),
            () = tokio::time::sleep(IDLE), if clerk.step_api.is_some() => clerk.step_api = None,
        }
    }
}

struct Clerk<'g> {
    globals: &'g Globals,
    run: String,
    /// Kept from one call to the next, so that the judge server stays warm.
    step_api: Option<StepApi<'static>>,
}

/// Standard output belongs to the protocol, and each answer says what there is to say.
fn untold(_: Event) {}

impl Clerk<'_> {
    async fn call(&mut self, tool: &str, input: &Value) -> Result<Said> {
        let home = self.globals.home()?;
        let latest = |name: &str, rows: Vec<Value>| {
            let json = json!({ name: rows[rows.len().saturating_sub(MAX_ROWS)..] });
            Ok(Said {
                text: json.to_string(),
                json,
            })
        };
        let ledger = || {
            home.ledger(
                &Input(input)
                    .optional("run")
                    .unwrap_or_else(|| self.run.clone()),
            )
        };
        match tool {
            "start" => {
                self.step_api = None;
                let summary = run::start_by_hand(Input(input).text("task")?, self.globals)
                    .await?
                    .into_result()?;
                self.run.clone_from(&summary.record.run);
                let stopped = summary
                    .record
                    .stopped
                    .filter(|stopped| *stopped != Ending::Manual);
                let text = stopped
                    .map_or(format!("Run {} has begun. Call `next`.", self.run), |why| {
                        format!("Run {} has stopped: {why}.", self.run)
                    });
                Ok(Said {
                    text,
                    json: json!({ "run": self.run, "repo": summary.repo, "stopped": summary.record.stopped, "headroom": summary.headroom }),
                })
            }
            "runs" => latest(
                "runs",
                home.ledgers()?
                    .0
                    .iter()
                    .map(|ledger| Ok(json!(ledger.record()?)))
                    .collect::<Result<_>>()?,
            ),
            // A run that waits for the client logs what is read. Otherwise none is needed.
            "search" | "read_source"
                if !ledger()
                    .and_then(|ledger| ledger.record())
                    .is_ok_and(|run| run.stopped == Some(Ending::Manual)) =>
            {
                let library = super::knowledge::library(self.globals)?;
                match tool {
                    "search" => lookup::search(&library, input, lookup::MAX_HITS, &|_| true),
                    _ => lookup::open(&library, input)
                        .await
                        .map(|opened| Said::plain(opened.text)),
                }
            }
            "attempts" => latest(
                "attempts",
                ledger()?
                    .latest_attempts(MAX_ROWS as u32)?
                    .iter()
                    .map(|attempt| json!(attempt))
                    .collect(),
            ),
            _ => {
                let named = Input(input)
                    .optional("run")
                    .unwrap_or_else(|| self.run.clone());
                self.run = home
                    .ledger(&steps::started(self.globals, &named).await?)?
                    .record()?
                    .run;
                let step_api = match self
                    .step_api
                    .take()
                    .filter(|step_api| step_api.run() == self.run)
                {
                    Some(step_api) => step_api,
                    None => steps::step_api(self.globals, &self.run, &untold).await?,
                };
                let said = step_api.call(tool, input).await;
                // After the machine's fault its judge server may be gone.
                let is_sound = !said
                    .as_ref()
                    .is_err_and(|error| error.blame == hone_core::Blame::Machine);
                self.step_api = (is_sound && tool != "finish").then_some(step_api);
                said
            }
        }
    }
}
