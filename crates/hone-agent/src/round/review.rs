//! A second model reads each would-be promotion. It sees only kernels that have won, so all it can
//! do is object.

use hone_core::verdict::Verdict;
use hone_core::{Result, text};
use hone_ledger::{Attempt, CallPurpose, Review};
use hone_llm::{ModelClient, without_thinking};

use super::brief;
use crate::budget::spending::{Consultation, TextAnswer};
use crate::harness::Harness;

const MAX_OBJECTION: usize = 1000;

/// Whether the reviewer objects to a winning attempt. Each attempt is reviewed once.
pub async fn objects(harness: &Harness, attempt: &Attempt, verdict: &Verdict) -> Result<bool> {
    // A dispatcher's kernels never won alone, so the reviewer has not seen them.
    let has_new_code = !attempt.is_by_the_harness() || attempt.proposer == Attempt::DISPATCHER;
    let is_due = has_new_code && attempt.review.is_none();
    let Some(reviewer) = harness.reviewer.as_ref().filter(|_| is_due) else {
        return Ok(attempt.objection.is_some());
    };
    let review = ask(harness, reviewer, attempt, verdict).await?;
    harness.run.store.add_review(attempt.attempt, &review)?;
    Ok(matches!(review, Review::Objected(_)))
}

async fn ask(
    harness: &Harness,
    reviewer: &ModelClient,
    attempt: &Attempt,
    verdict: &Verdict,
) -> Result<Review> {
    let about = format!("attempt {}", attempt.attempt);
    let consultation = Consultation {
        purpose: CallPurpose::Review,
        round: attempt.round,
        about: &about,
        instructions: &brief::task(&harness.run)?,
        question: &brief::for_reviewer(harness, attempt, verdict)?,
    };
    let why_not = match harness.spending.consult(reviewer, consultation).await {
        Ok(TextAnswer::Reply(answer)) => match parse_review(&answer) {
            Some(review) => return Ok(review),
            None => "its answer was neither APPROVE nor OBJECT".to_owned(),
        },
        Ok(TextAnswer::Stopped(ending)) => format!("the run is ending ({ending})"),
        Err(error) | Ok(TextAnswer::Refused(error)) => error.explained(),
    };
    let note = format!("{about} goes on unreviewed: {why_not}");
    harness.run.note(note);
    Ok(Review::Unreviewed)
}

/// The last line that begins with APPROVE or OBJECT decides.
fn parse_review(answer: &str) -> Option<Review> {
    let is_no_letter = |character: char| !character.is_alphabetic();
    let lines = Vec::from_iter(without_thinking(answer).lines());
    for (index, line) in lines.iter().enumerate().rev() {
        let line = line.trim_start_matches(is_no_letter);
        let (word, rest) = line.split_once(is_no_letter).unwrap_or((line, ""));
        match word.to_uppercase().as_str() {
            "APPROVE" | "APPROVED" => return Some(Review::Approved),
            "OBJECT" | "OBJECTION" | "REJECT" | "REJECTED" => {
                let rest = rest.trim_start_matches([':', '*', ' ']);
                let mut why = format!("{rest}\n{}", lines[index + 1..].join("\n"));
                // With nothing after the word, the reason came before it.
                if why.trim().is_empty() {
                    why = lines[..index].join("\n");
                }
                let why = text::clip(why.trim(), MAX_OBJECTION);
                return Some(Review::Objected(why.into_owned()));
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_answer_counts() {
        assert_eq!(
            parse_review("I would not object.\n**APPROVE**"),
            Some(Review::Approved)
        );
        assert_eq!(
            parse_review("<think>APPROVE</think>OBJECT: it drops\nthe tail"),
            Some(Review::Objected("it drops\nthe tail".into()))
        );
        assert_eq!(parse_review("Objectively, I cannot approve."), None);
    }
}
