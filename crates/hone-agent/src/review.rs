//! A second model reads each would-be promotion. It is asked only of a kernel that has won, so all
//! it can do is object.

use hone_core::verdict::Verdict;
use hone_core::{Candidate, Result, text};
use hone_ledger::{Attempt, CallPurpose, Review, Version};

use crate::model::{Answer, Client, without_thinking};
use crate::{Session, brief};

const MAX_OBJECTION: usize = 1000;

pub async fn ask(
    session: &Session<'_>,
    reviewer: &Client,
    attempt: &Attempt,
    (candidate, best): (&Candidate, &Version),
    verdict: &Verdict,
) -> Result<Review> {
    let (instructions, question) = brief::review(session, attempt, (candidate, best), verdict)?;
    let about = format!("attempt {}", attempt.attempt);
    let why_not = match reviewer
        .consult(
            session,
            (CallPurpose::Review, attempt.round, &about),
            &instructions,
            &question,
        )
        .await
    {
        Ok(Answer::Reply(answer)) => match understood(&answer) {
            Some(review) => return Ok(review),
            None => "its answer was neither APPROVE nor OBJECT".to_owned(),
        },
        Ok(Answer::Stop(ending)) => format!("the run is ending ({ending})"),
        Err(error) | Ok(Answer::Refused(error)) => error.explained(),
    };
    session.note(format!(
        "attempt {} goes on unreviewed: {why_not}",
        attempt.attempt
    ));
    Ok(Review::Unreviewed)
}

/// The last line that begins with either word decides.
fn understood(answer: &str) -> Option<Review> {
    let lines = Vec::from_iter(without_thinking(answer).lines());
    lines.iter().enumerate().rev().find_map(|(place, line)| {
        let line = line.trim_start_matches(|letter: char| !letter.is_alphabetic());
        let (word, rest) = line
            .split_once(|letter: char| !letter.is_alphabetic())
            .unwrap_or((line, ""));
        match word.to_uppercase().as_str() {
            "APPROVE" | "APPROVED" => Some(Review::Approved),
            "OBJECT" | "OBJECTION" | "REJECT" | "REJECTED" => {
                let why = [
                    &[rest.trim_start_matches([':', '*', ' '])],
                    &lines[place + 1..],
                ]
                .concat()
                .join("\n");
                let why = if why.trim().is_empty() {
                    lines[..place].join("\n")
                } else {
                    why
                };
                Some(Review::Objected(
                    text::clip(why.trim(), MAX_OBJECTION).into_owned(),
                ))
            }
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_answer_counts() {
        assert_eq!(
            understood("I would not object.\n**APPROVE**"),
            Some(Review::Approved)
        );
        assert_eq!(
            understood("<think>APPROVE</think>OBJECT: it drops\nthe tail"),
            Some(Review::Objected("it drops\nthe tail".into()))
        );
        assert_eq!(understood("Objectively, I cannot approve."), None);
    }
}
