//! Streams, events and CUDA graphs.

use cudarc::driver::{result, sys};
use hone_core::Result;

use super::context::Context;
use super::driver::Explained;

pub const DEFAULT_STREAM: sys::CUstream = std::ptr::null_mut();

/// `CU_STREAM_PER_THREAD`. Launchers are compiled so that `<<<grid, block>>>` with no stream lands
/// here too, and so can be timed and captured like any other.
pub const THREAD_STREAM: sys::CUstream = std::ptr::without_provenance_mut(2);

/// A non-blocking stream: its work is not ordered with the default stream's.
pub struct SideStream(pub sys::CUstream);

impl SideStream {
    pub fn new(_: &Context) -> Result<Self> {
        result::stream::create(result::stream::StreamKind::NonBlocking)
            .map(Self)
            .explained("creating a stream")
    }
}

impl Drop for SideStream {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        let _ = unsafe { result::stream::destroy(self.0) };
    }
}

pub struct Event(sys::CUevent);

impl Event {
    pub fn new(_: &Context) -> Result<Self> {
        result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)
            .map(Self)
            .explained("creating an event")
    }

    pub fn record(&self) -> Result<()> {
        // SAFETY: the event is alive, and the stream always is.
        unsafe { result::event::record(self.0, THREAD_STREAM) }.explained("running on the GPU")
    }

    /// Both events must have been reached.
    pub fn seconds_since(&self, start: &Self) -> Result<f64> {
        // SAFETY: both events are alive.
        let milliseconds = unsafe { result::event::elapsed(start.0, self.0) }
            .explained("reading the GPU's clock")?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        let _ = unsafe { result::event::destroy(self.0) };
    }
}

/// The work that was queued on the per-thread stream during a capture. None of it has run.
pub(super) struct Capture(sys::CUgraph);

const CAPTURING: &str = "capturing a CUDA graph";

impl Capture {
    pub fn of(_: &Context, launch: impl FnOnce() -> Result<()>) -> Result<Self> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: a context is current, and the stream is not being captured.
        unsafe { result::stream::begin_capture(THREAD_STREAM, mode) }.explained(CAPTURING)?;
        let launched = launch();
        // SAFETY: the capture began above. It must end even if the launch failed.
        let capture = unsafe { result::stream::end_capture(THREAD_STREAM) }
            .map(Self)
            .explained(CAPTURING)?;
        launched?;
        Ok(capture)
    }

    pub fn raw(&self) -> sys::CUgraph {
        self.0
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, and an executable that was made from it needs it no longer.
        let _ = unsafe { result::graph::destroy(self.0) };
    }
}

/// An executable graph.
pub struct Graph(sys::CUgraphExec);

impl Graph {
    pub fn capture(context: &Context, launch: impl FnOnce() -> Result<()>) -> Result<Self> {
        let capture = Capture::of(context, launch)?;
        let mut executable = std::ptr::null_mut();
        // SAFETY: the captured graph is alive.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut executable, capture.0, 0) }
            .result()
            .explained(CAPTURING)?;
        let graph = Self(executable);
        // Uploading now keeps that cost out of the first replay.
        // SAFETY: the executable is alive.
        unsafe { result::graph::upload(graph.0, THREAD_STREAM) }.explained(CAPTURING)?;
        Ok(graph)
    }

    pub fn replay(&self) -> Result<()> {
        // SAFETY: the executable is alive.
        unsafe { result::graph::launch(self.0, THREAD_STREAM) }.explained("replaying a CUDA graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        let _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}
