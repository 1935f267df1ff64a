//! Timing a block: with the wall clock on the CPU, and between two events on a GPU.

use std::collections::HashMap;
use std::time::Instant;

use hone_core::Result;
use hone_core::comparison::Method;

use super::block::{BindingId, Block, ReportedTime, Sequence};
use crate::cuda::{Context, Event, Graph};

/// Times `block`, whose calls `launch` makes.
pub fn time_on_cpu(
    block: &Block<BindingId>,
    mut launch: impl FnMut(&Sequence<BindingId>) -> Result<()>,
) -> Result<ReportedTime> {
    launch(&block.warm_up)?;
    let start = Instant::now();
    launch(&block.timed)?;
    let seconds = start.elapsed().as_secs_f64();
    Ok(ReportedTime {
        seconds,
        host_seconds: seconds,
    })
}

pub struct GpuTimer {
    graphs: HashMap<Sequence<BindingId>, Graph>,
    start: Event,
    stop: Event,
    /// The size of L2's persisting carve-out before any kernel ran.
    carve_out: usize,
}

impl GpuTimer {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            graphs: HashMap::new(),
            start: Event::new(context)?,
            stop: Event::new(context)?,
            carve_out: context.carve_out(),
        })
    }

    /// Times `block`, whose calls `launch` queues on the per-thread stream.
    pub fn time(
        &mut self,
        context: &Context,
        block: &Block<BindingId>,
        mut launch: impl FnMut(&Sequence<BindingId>) -> Result<()>,
    ) -> Result<ReportedTime> {
        let sequences = [&block.warm_up, &block.timed];
        let mut graphs = [None, None];
        if block.method == Method::Graph {
            for sequence in sequences {
                if !sequence.is_empty() && !self.graphs.contains_key(sequence) {
                    let graph = Graph::capture(context, || launch(sequence))?;
                    self.graphs.insert(sequence.clone(), graph);
                }
            }
            graphs = sequences.map(|sequence| self.graphs.get(sequence));
        }
        let [warm_up_graph, timed_graph] = graphs;
        let mut issue = |graph: Option<&Graph>, sequence| match graph {
            Some(graph) => graph.replay(),
            None => launch(sequence),
        };

        issue(warm_up_graph, &block.warm_up)?;
        self.start.record()?;
        let start = Instant::now();
        issue(timed_graph, &block.timed)?;
        let host_seconds = start.elapsed().as_secs_f64();
        if block.method == Method::Eager {
            // A graph holds all of a call's work, or its capture fails. Eager calls may leave work
            // on another stream, which the stop event would not wait for.
            context.synchronize()?;
        }
        self.stop.record()?;
        context.synchronize()?;
        context.restore_carve_out(self.carve_out);
        Ok(ReportedTime {
            seconds: self.stop.seconds_since(&self.start)?,
            host_seconds,
        })
    }
}
