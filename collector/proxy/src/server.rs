//! The proxy's threads, and accepting connections within a limit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tollbook_listener::{MeteredStream, back_off_after};
use tollbook_schemas::HostPattern;

use crate::authority::Authority;
use crate::connection::{Authenticate, Connection, Proxy};
use crate::record::{CurrentScanner, Emit, Recorder};
use crate::route::Routes;

/// Threads that resolve names, or scan a large body while another takes over their connections.
const MAX_BLOCKING_THREADS: usize = 32;
const MAX_WORKER_THREADS: usize = 4;
/// How long open exchanges, and then threads, have to end when the proxy stops.
const STOPPING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct ServerSettings {
    pub authority: Authority,
    pub routes: Routes,
    pub tunnelled: Vec<HostPattern>,
    pub authenticate: Authenticate,
    pub scanner: CurrentScanner,
    pub on_thread_start: Arc<dyn Fn() + Send + Sync>,
    pub on_connect: Option<OnConnect>,
}

/// Gets a new client's address and the proxy's. It may block, and the client's first request waits for it.
pub type OnConnect = Arc<dyn Fn(SocketAddr, SocketAddr) + Send + Sync>;

/// A running proxy. Dropping it closes every connection, and waits until all has been emitted.
pub(crate) struct Server {
    recorder: Arc<Recorder>,
    /// Those that serve connections, and the one that emits events.
    threads: Option<(Runtime, JoinHandle<()>)>,
}

impl Server {
    pub(crate) fn start(listener: std::net::TcpListener, settings: ServerSettings, emit: Emit) -> Result<Self> {
        let ServerSettings { authority, routes, tunnelled, authenticate, scanner, on_thread_start, on_connect } =
            settings;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKER_THREADS))
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("proxy")
            .on_thread_start(move || on_thread_start())
            .enable_all()
            .build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (recorder, emitting) = Recorder::start(scanner, emit)?;
        let proxy = Proxy { authority, routes: routes.into(), tunnelled, authenticate, recorder: recorder.clone() };
        runtime.spawn(accept(listener, proxy.into(), on_connect));
        Ok(Self { recorder, threads: Some((runtime, emitting)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let Some((runtime, emitting)) = self.threads.take() else { return };
        self.recorder.wait_until_idle(STOPPING_TIME);
        // A runtime cannot be shut down from a thread of another.
        drop(std::thread::spawn(|| runtime.shutdown_timeout(STOPPING_TIME)).join());
        self.recorder.stop();
        drop(emitting.join());
    }
}

async fn accept(listener: TcpListener, proxy: Arc<Proxy>, on_connect: Option<OnConnect>) {
    loop {
        match listener.accept().await {
            Ok((stream, address)) => {
                let Some(share) = proxy.routes.sockets.admit().await else { continue };
                let _best_effort = stream.set_nodelay(true);
                let (told, proxy) = (on_connect.clone().zip(stream.local_addr().ok()), proxy.clone());
                tokio::spawn(async move {
                    if let Some((on_connect, own)) = told {
                        drop(tokio::task::spawn_blocking(move || on_connect(address, own)).await);
                    }
                    let stream = Box::new(MeteredStream::new(stream, &share));
                    Connection { proxy, address, share }.serve(stream);
                });
            }
            Err(cause) => back_off_after(&cause).await,
        }
    }
}
