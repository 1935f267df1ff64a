//! The directions that a plan begins with, from the profile and the headroom.

use hone_core::{Candidate, DeviceFacts, Result, text};

use crate::plan::{FROM_A_RIVAL, FROM_THE_PROFILE};
use crate::{Direction, Examination, Headroom, Session};

/// What a dependent launch saved a call, on an H100.
const OVERLAP_SECONDS: f64 = 0.7e-6;

/// Gives a plan that has no directions its first.
pub(crate) async fn ensure_plan(session: &Session<'_>) -> Result<()> {
    if !session.plan()?.directions.is_empty() || session.must_stop().is_some() {
        return Ok(());
    }
    let best = session.run.best()?.candidate;
    let examination = session.diagnose(&best).await?;
    let headroom = Headroom::of(
        &session.task,
        &session.audit,
        &session.run.ledger().rivals()?,
    );
    let weights = Vec::from_iter(
        session
            .task
            .workloads
            .iter()
            .map(|workload| workload.weight),
    );
    let mut directions = first_directions(examination.as_ref(), &headroom, &weights);
    directions.extend(pdl(&session.environment.device, &best, &headroom, &weights));
    let pages = session.first_pass_keys()?;
    session.revise_plan("Plan from the profile and the headroom", |plan| {
        plan.reading = text::join(pages.iter().map(|key| format!("- {key}")), "\n");
        plan.add(directions)
    })?;
    Ok(())
}

/// What the diagnosis and the headroom table suggest.
fn first_directions(
    examination: Option<&Examination>,
    headroom: &Headroom,
    weights: &[f64],
) -> Vec<Direction> {
    let suspects = examination.iter().flat_map(|found| {
        [&found.diagnosis.first]
            .into_iter()
            .chain(&found.diagnosis.others)
    });
    let mut directions = Vec::from_iter(suspects.map(|suspect| {
        Direction::new(
            &suspect.next_edit,
            suspect.gain,
            &format!("{FROM_THE_PROFILE} {}.", suspect.evidence),
        )
    }));
    let total = |time| headroom.total(weights, time);
    let now = examination.map_or(total(|_| None), |found| {
        found
            .profile
            .seconds
            .iter()
            .zip(weights)
            .map(|(time, weight)| time * weight)
            .sum()
    });
    let (rival, floor) = (
        now / total(|room| room.best_rival.as_ref().map(|rival| rival.seconds)),
        now / total(|room| room.floor),
    );
    let name = headroom
        .workloads
        .iter()
        .find_map(|room| room.best_rival.as_ref())
        .map(|rival| &rival.name);
    directions.extend(name.filter(|_| rival > 1.05).map(|name| {
        Direction::new(
            &format!("Fuse and tile it at least as well as {name} does"),
            rival,
            FROM_A_RIVAL,
        )
    }));
    // One workload without a ceiling leaves the whole without one.
    let floor = if headroom.workloads.iter().all(|room| room.floor.is_some()) {
        floor
    } else {
        1.0
    };
    let why = if floor > 1.0 {
        format!("This device's ceilings allow {floor:.1}x.")
    } else {
        "No ceiling is known here.".into()
    };
    directions.push(Direction::new(
        "Rewrite it around the least data movement and arithmetic that the task needs",
        floor.sqrt().max(1.1),
        &why,
    ));
    directions.push(Direction::new(
        "Make its tile sizes and unrolling knobs, for the tuner to sweep",
        1.05,
        "",
    ));
    directions
}

/// Worth a round where calls are short, which the profile of another workload does not show.
fn pdl(
    device: &DeviceFacts,
    kernel: &Candidate,
    headroom: &Headroom,
    weights: &[f64],
) -> Option<Direction> {
    let waits = |source: &String| {
        ["wait_for_previous", "gdc_wait", "griddepcontrol"]
            .iter()
            .any(|it| source.contains(it))
    };
    if !device.has_pdl() || kernel.files.values().any(waits) {
        return None;
    }
    let gain = 1.0
        + OVERLAP_SECONDS * weights.iter().sum::<f64>()
            / headroom.total(weights, |room| room.floor);
    let why = "It then begins while the kernel ahead ends, which saves about 0.7 µs a call.";
    (gain > 1.01).then(|| {
        Direction::new(
            "Make it a dependent launch, and fetch its first inputs into L2 before it waits",
            gain,
            why,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependent_launch_is_suggested_for_short_calls_on_hopper_and_later() {
        let is_suggested = |architecture: &str, source: &str, seconds: f64| {
            let device = serde_json::json!({
                "target": "cuda", "name": "", "id": "", "architecture": architecture,
                "processors": 1, "memory_bytes": 0, "cache_bytes": 0, "shared_bytes": 0,
            });
            let room = crate::Room {
                name: String::new(),
                baseline: 1.0,
                best_rival: None,
                floor: Some(seconds),
                headroom: None,
            };
            let headroom = Headroom {
                workloads: vec![room],
                out: Vec::new(),
            };
            let (device, kernel) = (
                serde_json::from_value(device).unwrap(),
                Candidate::single("k.cu", source),
            );
            pdl(&device, &kernel, &headroom, &[3.0]).is_some()
        };
        assert!(is_suggested("sm_90a", "", 5e-6) && is_suggested("sm_100a", "", 5e-6));
        assert!(!is_suggested("sm_89", "", 5e-6) && !is_suggested("x86_64", "", 5e-6));
        assert!(!is_suggested("sm_90a", "", 5e-4));
        assert!(!is_suggested("sm_90a", "hone::wait_for_previous();", 5e-6));
    }
}
