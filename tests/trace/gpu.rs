//! GPU spans, staging work, waits, and their totals.

use std::sync::{Arc, Mutex};

use sluice::{
    Device, ErrorKind, HostAdapter, HostDevice, Sink, Span, SpanKind, Trace, Weights, vk,
};

use crate::products::square;
use crate::support::*;
use crate::{named, take_turn};

const SIZE: u64 = 256;
const WEIGHT_BYTES: u64 = SIZE * SIZE * 4;
/// What the clocks' calibration may be off by, on a loaded machine.
const SLACK_NS: u64 = 20_000_000;

#[derive(Clone, Debug)]
struct Seen {
    kind: SpanKind,
    name: String,
    queue: Option<String>,
    begin_ns: u64,
    end_ns: u64,
    bytes: u64,
}

#[derive(Default)]
struct Recording(Mutex<Vec<Seen>>);

impl Sink for Recording {
    fn end(&self, &Span { kind, name, queue, begin_ns, end_ns, bytes, .. }: &Span<'_>) {
        let name = name.to_string_lossy().into_owned();
        let queue = queue.map(|queue| queue.to_string_lossy().into_owned());
        self.0.lock().unwrap().push(Seen { kind, name, queue, begin_ns, end_ns, bytes });
    }
}

impl Recording {
    fn named(&self, name: &str) -> Vec<Seen> {
        self.0.lock().unwrap().iter().filter(|span| span.name == name).cloned().collect()
    }
}

fn seconds(spans: &[Seen]) -> f64 {
    spans.iter().map(|span| (span.end_ns - span.begin_ns) as f64 * 1e-9).sum()
}

/// Uploads weights after a wait of `BRIEF`, multiplies by them, and waits for the product alone.
fn upload_and_multiply(device: &Device) {
    let bytes = vec![0; WEIGHT_BYTES as usize];
    let [w, x, y] = [WEIGHT_BYTES, SIZE * 4, SIZE * 4].map(|n| device.create_buffer(n).unwrap());
    let gate = Gate::new(device);
    let sent = upload(device, &w, 0, &bytes[..], gate.at(1));
    let done = device.matmul(&square(Weights::Buffer(&w, 0), SIZE, &x, &y), sent).unwrap();
    assert_pending(device, done);
    gate.open(1);
    device.wait(done, LONG).unwrap();
}

fn check_timeline(device: &Device) {
    let recording = Arc::new(Recording::default());
    let _trace = Trace::to_sink(recording.clone());
    let mut perf = named("pass", "gpu-busy-time,gpu");
    perf.start().unwrap();
    upload_and_multiply(device);
    perf.stop().unwrap();

    let [pass, waits, staged, uploads, matmuls] =
        ["pass", "wait", "copy in", "upload", "matmul"].map(|name| recording.named(name));
    for (spans, kind) in [(&staged, SpanKind::Staging), (&uploads, SpanKind::Gpu)] {
        assert_eq!(spans.iter().map(|span| span.bytes).sum::<u64>(), WEIGHT_BYTES);
        assert!(spans.iter().all(|span| span.kind == kind));
    }
    let (first, last, matmul) = (&uploads[0], &uploads[uploads.len() - 1], &matmuls[0]);
    assert!(waits[0].end_ns < first.begin_ns + SLACK_NS, "{waits:?} {first:?}");
    assert!(last.end_ns < matmul.begin_ns + SLACK_NS && matmul.begin_ns < matmul.end_ns);
    assert!(matmul.end_ns <= pass[0].end_ns);
    let info = device.info();
    assert_eq!(first.queue == matmul.queue, info.transfer_queue == info.compute_queue);

    let total = |name| perf.counter(name).unwrap().mean();
    for (name, spans) in [("gpu-transfer-time", &uploads), ("gpu-compute-time", &matmuls)] {
        // A span can only be cut short, where the clocks are aligned anew.
        let cut_off = total(name) - seconds(spans);
        assert!(
            seconds(spans) > 0.0 && (-1e-6..1e-3 + total(name) / 10.0).contains(&cut_off),
            "{name}"
        );
    }
    let both = total("gpu-transfer-time") + total("gpu-compute-time");
    assert!((total("gpu-busy-time") - both).abs() < 1e-9);
    assert!((BRIEF.as_secs_f64()..=seconds(&waits)).contains(&total("wait-time")));
    assert_eq!(total("uploaded-bytes"), WEIGHT_BYTES as f64);
    let table = sluice::report(&[&perf], sluice::ReportFormat::Table).unwrap();
    assert!(table.contains(" was the limit: copies ran "), "{table}");
}

/// The same Vulkan device, adopted as if it had been made with no extension.
fn adopt_plainly(owner: &Device, resets_queries: bool) -> Device {
    let (handles, compute_queue) = (owner.vulkan(), owner.info().compute_queue);
    let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(compute_queue.family);
    let queues = [queue.queue_priorities(&[1.0])];
    let features = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
    let mut features = features.host_query_reset(resets_queries);
    let host = HostDevice {
        adapter: HostAdapter {
            get_instance_proc_addr: handles.get_instance_proc_addr,
            instance: handles.instance,
            api_version: vk::API_VERSION_1_2,
            physical_device: handles.physical_device,
            compute_queue,
        },
        device: handles.device,
        create_info: &vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .push_next(&mut features),
        transfer_queues: &[],
        queue_lock: None,
    };
    unsafe { Device::adopt(&host, &config()) }.unwrap()
}

#[test]
fn spans_are_on_the_cpus_clock_and_add_up_to_the_totals() {
    let _turn = take_turn();
    check_timeline(&device());
}

#[test]
fn that_holds_without_calibrated_timestamps() {
    let (_turn, owner) = (take_turn(), device());
    let plain = adopt_plainly(&owner, true);
    let recording = Arc::new(Recording::default());
    let _trace = Trace::to_sink(recording.clone());
    upload_and_multiply(&plain);
    let [waits, matmuls] = ["wait", "matmul"].map(|name| recording.named(name));
    assert!(waits[0].end_ns < matmuls[0].begin_ns && matmuls[0].end_ns <= waits[1].end_ns);
}

#[test]
fn a_queue_that_cannot_be_timed_gives_no_zero() {
    let (_turn, owner) = (take_turn(), device());
    let mut perf = named("pass", "gpu-busy-time,uploaded-bytes");
    perf.start().unwrap();
    upload_and_multiply(&adopt_plainly(&owner, false));
    perf.stop().unwrap();
    refused(perf.counter("gpu-busy-time"), ErrorKind::Unavailable, "hostQueryReset");
    assert_eq!(perf.counter("uploaded-bytes").unwrap().values(), [WEIGHT_BYTES as f64]);
}

#[test]
fn each_run_has_the_bytes_that_it_waited_for() {
    let _turn = take_turn();
    on_each_route(|device| {
        let mut perf = named("pass", "uploaded-bytes,downloaded-bytes,gpu-transfer-time");
        let (buffer, mut back) = (device.create_buffer(1000).unwrap(), [0; 7]);
        // More submissions than there are timestamps, so that those are reused.
        let sizes: Vec<_> = (1..300).map(f64::from).collect();
        for &size in &sizes {
            perf.start().unwrap();
            let sent = upload(device, &buffer, 0, &[1; 300][..size as usize], NOW);
            device.read(&buffer, 0, &mut back, sent).unwrap();
            perf.stop().unwrap();
        }
        assert_eq!(perf.counter("uploaded-bytes").unwrap().values(), sizes);
        assert_eq!(perf.counter("downloaded-bytes").unwrap().values(), [7.0; 299]);
        assert_eq!(perf.counter("gpu-transfer-time").unwrap().count(), 299);
    });
}

/// Holds up the thread that counts an upload, while the matmul after it finishes on its own queue.
struct SlowOnUploads;

impl Sink for SlowOnUploads {
    fn end(&self, span: &Span<'_>) {
        if span.name == c"upload" {
            std::thread::sleep(BRIEF);
        }
    }
}

#[test]
fn a_wait_covers_the_totals_of_what_came_before_its_point() {
    let (_turn, device) = (take_turn(), device());
    let _trace = Trace::to_sink(Arc::new(SlowOnUploads));
    let mut perf = named("pass", "uploaded-bytes");
    perf.start().unwrap();
    upload_and_multiply(&device);
    perf.stop().unwrap();
    assert_eq!(perf.counter("uploaded-bytes").unwrap().values(), [WEIGHT_BYTES as f64]);
}

#[test]
fn each_device_has_tracks_of_its_own_and_a_poll_has_no_span() {
    let (_turn, devices) = (take_turn(), [device(), device()]);
    let recording = Arc::new(Recording::default());
    let _trace = Trace::to_sink(recording.clone());
    devices[0].wait(NOW, std::time::Duration::ZERO).unwrap();
    assert!(recording.named("wait").is_empty());
    devices.iter().for_each(upload_and_multiply);
    let matmuls = recording.named("matmul");
    assert_ne!(matmuls[0].queue, matmuls[1].queue);
}

#[test]
fn timed_work_ends_though_the_hosts_work_behind_it_waits() {
    let (_turn, device) = (take_turn(), device());
    let (bytes, gate) = (noise(1, 32 << 20), Gate::new(&device));
    let (from, to) = (filled(&device, &bytes), filled(&device, &bytes));
    let (mut perf, queue) = (named("behind", "gpu-transfer-time"), device.info().compute_queue);
    perf.start().unwrap();
    for value in 1..=5 {
        let done = device.copy_from((&to, 0), &device, (&from, 0), to.size(), NOW).unwrap();
        device.flush(done, LONG).unwrap();
        let (semaphores, values) = ([gate.at(value).raw()], [value]);
        let mut timeline =
            vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&values);
        let batch = vk::SubmitInfo::default()
            .wait_semaphores(&semaphores)
            .wait_dst_stage_mask(&[vk::PipelineStageFlags::ALL_COMMANDS])
            .push_next(&mut timeline);
        let (functions, raw) = (functions(&device), device.lock_queue(queue).unwrap());
        unsafe { functions.queue_submit(raw, &[batch], vk::Fence::null()) }.unwrap();
        device.unlock_queue(queue).unwrap();
        let ended = device.wait(done, LONG / 4);
        gate.open(value);
        ended.unwrap();
    }
    perf.stop().unwrap();
    assert!(perf.counter("gpu-transfer-time").unwrap().median() > 0.0);
    // The host's last wait must be over before its semaphore goes.
    unsafe { functions(&device).queue_wait_idle(device.lock_queue(queue).unwrap()) }.unwrap();
    device.unlock_queue(queue).unwrap();
}
