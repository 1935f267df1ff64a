//! A round's brief and tools, for a proposer who edits the kernel in a folder.

use std::path::Path;

use hone_core::{Blame, Candidate, Files, Result};
use hone_ledger::Round;
use serde_json::json;

use super::brief::Brief;
use super::folder;
use super::workbench::Workbench;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::redactor::Redactor;
use crate::tools::reply::{ReplyKind, ToolError, ToolReply};
use crate::tools::request::{ToolRequest, Via};

pub async fn brief(harness: &Harness, round: &Round, folder: &Path, via: Via) -> Result<ToolReply> {
    let brief = Brief::of(harness, round, via).await?;
    let main = harness.run.parent(round.parent)?.candidate.main;
    let text = format!(
        "{}\n\n{}\n\nThe kernel's folder is {}.",
        brief.instructions,
        brief.round.trim_end(),
        folder.display()
    );
    let json = json!({
        "run": harness.run.store.id(),
        "round": round.number,
        "direction": round.direction,
        "parent": round.parent,
        "repo": folder,
        "file": folder.join(&main),
        "brief": text,
    });
    let kind = ReplyKind::Prose;
    Ok(ToolReply { text, json, kind })
}

/// Calls a tool on the kernel in `folder`, and writes any changes back. A `given` kernel is used in
/// its place, and then the folder is left alone.
pub async fn call(
    bench: &mut Workbench<'_>,
    folder: &Path,
    request: ToolRequest,
    given: Option<Candidate>,
) -> Result<ToolReply, ToolError> {
    let given = given.map(Candidate::checked).transpose();
    let given = given.map_err(ToolError::Mistake)?;
    let found = match folder::read(folder, &bench.draft) {
        Ok(found) => found,
        Err(mistake) if given.is_none() && request.needs_draft() => {
            return Err(ToolError::Mistake(mistake));
        }
        Err(_) => Candidate {
            main: bench.draft.main.clone(),
            files: Files::new(),
        },
    };
    // A kernel from elsewhere is mostly a script's, which should not wait for a profile.
    bench.wants_profiles &= given.is_none();
    bench.draft = given.unwrap_or_else(|| found.clone());
    let is_from_folder = bench.draft == found;
    let is_edit = matches!(
        request,
        ToolRequest::WriteFile { .. } | ToolRequest::EditFile { .. }
    );
    let reply = bench.call(request).await;
    if is_from_folder && bench.draft != found {
        if is_edit {
            folder::write(folder, &found.files, &bench.draft.files)?;
        } else {
            // The tuner's changes give way to any edits that were made meanwhile.
            folder::replace(folder, &found.files, &bench.draft.files)?;
        }
    }
    match reply {
        Err(ToolError::Halt(Halt::Fault(error)))
            if bench.harness.run.settings.from_scratch && error.blame == Blame::Input =>
        {
            Err(Redactor::error(error).into())
        }
        reply => reply,
    }
}
