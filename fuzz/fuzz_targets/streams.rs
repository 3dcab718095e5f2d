//! A real server's gRPC methods, fed any bytes in any pieces: each call ends, and gives back its budget.
#![no_main]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use libfuzzer_sys::fuzz_target;
use tensorwire::protocols::common::Config;
use tensorwire::scheduler::{Batch, Definition, Listing, Queue, Signature, Workers};
use tensorwire::server::Server;

const PATHS: [&str; 8] = [
    "/inference.GRPCInferenceService/ModelStreamInfer",
    "/inference.GRPCInferenceService/ModelInfer",
    "/inference.GRPCInferenceService/ModelConfig",
    "/tensorflow.serving.PredictionService/Predict",
    "/tensorflow.serving.PredictionService/Classify",
    "/tensorflow.serving.PredictionService/MultiInference",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.health.v1.Health/Check",
];
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PATIENCE: Duration = Duration::from_secs(20);

/// The model "m" answers with its inputs, and "s" yields them twice.
static SERVER: LazyLock<(Server, SocketAddr)> = LazyLock::new(|| {
    // Python ignores this signal, and libFuzzer's `main` does not.
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let config = Config {
        max_request_bytes: 1 << 20,
        max_decoded_bytes: 1 << 20,
        max_inflight_bytes: 16 << 20,
        max_queued_calls: 64,
        stall_timeout: PATIENCE,
        ..Config::default()
    };
    let (server, listener) = (Server::new(config, None).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    for (name, is_streaming) in [("m", false), ("s", true)] {
        let definition = Definition {
            name: name.into(),
            version: 1,
            platform: String::new(),
            signatures: vec![Signature::default()],
            workers: Workers { count: 1, stuck_after: None, stall_timeout: None, problem: Arc::default() },
            batching: None,
            declared_batch_size: 0,
            is_streaming,
            class_labels: Default::default(),
            config: None,
        };
        let model = server.host().models.add(definition, Listing::Named { labels: Vec::new(), is_default: false });
        thread::spawn(move || work(&model.queue, is_streaming));
    }
    let address = listener.local_addr().unwrap();
    server.listen(listener.into()).unwrap();
    (server, address)
});

struct Unpark(thread::Thread);

impl std::task::Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn work(queue: &Arc<Queue>, is_streaming: bool) {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        let Ok(mut batch) = Batch::take(queue, &waker) else {
            thread::park();
            continue;
        };
        let Some(Ok(inputs)) = batch.start() else { continue };
        if is_streaming {
            drop((batch.send(inputs.clone()), batch.send(inputs)));
            batch.end();
        } else {
            drop(batch.finish(inputs));
        }
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fuzz_target!(|data: &[u8]| {
    let [method, options, piece, body @ ..] = data else { return };
    let (is_gzipped, leaves, is_framed) = (options & 1 != 0, options & 2 != 0, options & 4 != 0);
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", PATHS[usize::from(*method) % PATHS.len()]),
        ("content-type", "application/grpc"),
        ("grpc-encoding", if is_gzipped { "gzip" } else { "identity" }),
    ];
    let literal = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let body = if is_framed { [&[0][..], &(body.len() as u32).to_be_bytes(), body].concat() } else { body.to_vec() };
    let wide_window = (1_u32 << 30).to_be_bytes();
    let mut request = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    request.extend(frame(SETTINGS, 0, 0, &[&[0, 4][..], &wide_window].concat()));
    request.extend(frame(WINDOW_UPDATE, 0, 0, &wide_window));
    request.extend(frame(HEADERS, END_HEADERS, 1, &headers.map(literal).concat()));
    request.extend(body.chunks(usize::from(*piece) + 1).flat_map(|chunk| frame(DATA, 0, 1, chunk)));
    request.extend(if leaves { frame(RESET, 0, 1, &8_u32.to_be_bytes()) } else { frame(DATA, END_STREAM, 1, &[]) });

    let (server, address) = &*SERVER;
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(&request).unwrap();
    let mut head = [0; 9];
    while !(leaves || head[3] == HEADERS && head[4] & END_STREAM != 0) {
        socket.read_exact(&mut head).expect("the call ends with a status");
        socket.read_exact(&mut vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize]).unwrap();
    }
    drop(socket);
    let start = Instant::now();
    while server.host().budget.used() > 0 {
        assert!(start.elapsed() < PATIENCE, "the call keeps its budget");
        thread::yield_now();
    }
});
