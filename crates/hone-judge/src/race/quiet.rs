//! Measuring only while the GPU is ours alone, and at its usual clocks.

use std::time::{Duration, Instant};

use hone_build::Judged;
use hone_core::{Error, Result};

/// Set to `measure` on a GPU that is never quiet, such as one that draws a desktop.
const SWITCH: &str = "HONE_BUSY_GPU";

/// Measures between two looks that find no disturbance, trying again for as long as `patience`.
pub fn measure<T>(
    mut disturbance: impl FnMut() -> Result<Option<String>>,
    patience: Duration,
    notes: &mut Vec<String>,
    mut measure: impl FnMut() -> Judged<T>,
) -> Judged<T> {
    if std::env::var(SWITCH).is_ok_and(|value| value == "measure") {
        notes.extend(disturbance()?.map(|why| format!("it was timed although {why}")));
        return measure();
    }
    let (start, mut pause) = (Instant::now(), Duration::from_millis(20));
    loop {
        let why = match disturbance()? {
            Some(why) => why,
            None => match (measure()?, disturbance()?) {
                (measured, None) => return Ok(measured),
                (_, Some(why)) => {
                    notes.push(format!("a race was thrown away, since {why}"));
                    why
                }
            },
        };
        if start.elapsed() > patience {
            return Err(Error::machine(format!(
                "nothing can be timed: {why}, and has been so for {patience:?}"
            ))
            .hint(format!(
                "`nvidia-smi` shows the cause; {SWITCH}=measure times kernels all the same"
            ))
            .into());
        }
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_secs(2));
    }
}

#[cfg(test)]
mod tests {
    use hone_build::Stop;

    use super::*;

    #[test]
    fn a_disturbed_measurement_is_taken_again_and_a_lasting_disturbance_is_no_verdict() {
        let (mut looks, mut taken, mut notes) = (
            [true, false, true, false, false].into_iter(),
            0..,
            Vec::new(),
        );
        let look = || Ok(looks.next().unwrap().then(|| "it is hot".to_owned()));
        assert_eq!(
            measure(look, Duration::MAX, &mut notes, || Ok(taken.next())).unwrap(),
            Some(1)
        );
        assert_eq!(notes, ["a race was thrown away, since it is hot"]);
        let always = measure(
            || Ok(Some("it is hot".into())),
            Duration::ZERO,
            &mut notes,
            || Ok(()),
        );
        assert!(
            matches!(always, Err(Stop::Error(error)) if error.blame == hone_core::Blame::Machine)
        );
    }
}
