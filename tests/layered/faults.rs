//! Whatever fails, every waiter returns, no wrong byte is called right, and nothing leaks.

use std::time::Duration;

use sluice::{Device, ErrorKind, Point, Result, Weights};

use crate::products::{rotations, square};
use crate::support::*;
use crate::under;

/// A bit of everything. Every point that it is given goes into `points`.
fn job(
    device: &Device,
    weights: &[Vec<u8>],
    bytes: &[u8],
    back: &mut [u8],
    points: &mut Vec<Point>,
) -> Result<()> {
    let mut keep = |point: Point| {
        points.push(point);
        point
    };
    let (x, y) = (device.create_buffer(bytes.len() as u64)?, device.create_buffer(16)?);
    let pinned = device.allocate_pinned(16)?;
    let stream = stream_of(device, weights, &streaming(64))?;
    let mut done = keep(unsafe { device.upload(&[region(&x, 0, bytes)], NOW) }?);
    for (index, (from, to)) in [(&x, &y), (&y, &x)].into_iter().enumerate() {
        let op =
            sluice::Matmul { batch: 1, ..square(Weights::Stream(&stream, index), 4, from, to) };
        done = keep(device.matmul(&op, done)?);
    }
    let direct = region(&y, 0, std::ptr::slice_from_raw_parts(pinned.data(), 16));
    let ends = [
        keep(unsafe { device.download(&[region(&x, 0, back)], done) }?),
        keep(unsafe { device.download(&[direct], done) }?),
    ];
    device.wait(keep(device.join(&ends)?), LONG)
}

/// Gives whether the fault fired.
fn run_with(fault: &str) -> bool {
    let (weights, filler) = (rotations(4, 2), noise(0, 100_000));
    let [bytes, expected] =
        [[0., 1., 2., 3.], [3., 0., 1., 2.]].map(|x| [&floats(&x)[..], &filler].concat());
    let (mut fired, mut back) = (false, vec![0; bytes.len()]);
    under(fault, |layer| {
        if let Ok(device) = Device::new(&config()) {
            let mut points = Vec::new();
            let outcome = job(&device, &weights, &bytes, &mut back, &mut points);
            for point in points {
                let waited = device.wait(point, LONG).map_err(|failure| failure.kind());
                assert!(
                    matches!(waited, Ok(()) | Err(ErrorKind::DeviceFailed)),
                    "{fault}: {waited:?}"
                );
                assert!(
                    fault.contains("lose_device") || reached_in_vulkan(&device, point, LONG),
                    "{fault}"
                );
            }
            if outcome.map_err(|failure| failure.kind()) == Err(ErrorKind::OutOfMemory) {
                back.fill(0);
                job(&device, &weights, &bytes, &mut back, &mut Vec::new())
                    .expect("a refusal leaves the device usable");
                assert!(back == expected, "{fault}");
            } else if device.join(&[]).is_ok() {
                assert!(back == expected, "{fault}");
            }
        }
        fired = layer.count("faults") > 0;
    });
    fired
}

fn each_in_turn(fault: &str, at_least: usize) {
    let fired = (1..).take_while(|nth| run_with(&format!("{fault}={nth}"))).count();
    assert!(fired >= at_least, "only {fired} calls failed");
}

#[test]
fn each_allocation_fails_in_turn() {
    each_in_turn("fail_allocation", 40);
}

#[test]
fn each_submit_fails_in_turn() {
    each_in_turn("fail_submit", 9);
}

#[test]
fn the_device_is_lost_at_each_submit_in_turn() {
    each_in_turn("lose_device", 9);
    each_in_turn("loss=silent,lose_device", 9);
}

#[test]
fn a_failure_wakes_every_waiter_and_spares_finished_points() {
    for (fault, cause) in [
        ("fail_submit=1", "vkQueueSubmit"),
        ("lose_device=1", "lost"),
        ("loss=silent,lose_device=1", "lost"),
    ] {
        under("", |layer| {
            let device = device();
            let (gate, buffer) = (Gate::new(&device), device.create_buffer(4).unwrap());
            let earlier = upload(&device, &buffer, 0, &[1; 4], NOW);
            device.wait(earlier, LONG).unwrap();
            let blocked = upload(&device, &buffer, 0, &[2; 4], gate.at(1));
            let behind = device.join(&[blocked]).unwrap();
            std::thread::scope(|scope| {
                for point in [blocked, behind, gate.at(1)] {
                    let device = &device;
                    scope.spawn(move || {
                        refused(
                            device.wait(point, LONG),
                            ErrorKind::DeviceFailed,
                            "can only be destroyed",
                        )
                    });
                }
                layer.set(fault);
                refused(device.write(&buffer, 0, &[3; 4], NOW), ErrorKind::DeviceFailed, cause);
            });
            device.wait(earlier, Duration::ZERO).unwrap();
            refused(device.flush(blocked, LONG), ErrorKind::DeviceFailed, "can only be destroyed");
            refused(device.create_buffer(1), ErrorKind::DeviceFailed, "can only be destroyed");
        });
    }
}

#[test]
fn a_silent_loss_does_not_pass_for_the_hosts_signal() {
    under("loss=silent", |layer| {
        let device = device();
        let gate = Gate::new(&device);
        layer.set("lose_device=0");
        refused(device.wait(gate.at(1), LONG), ErrorKind::DeviceFailed, "lost");
    });
}

#[test]
fn a_silent_loss_does_not_release_work_that_waits_for_the_host() {
    under("loss=silent", |layer| {
        let device = device();
        let gate = Gate::new(&device);
        let blocked = device.join(&[gate.at(1)]).unwrap();
        layer.set("lose_device=0");
        refused(device.wait(blocked, LONG), ErrorKind::DeviceFailed, "lost");
    });
}

#[test]
fn a_hosts_timeline_at_its_limit_is_no_loss() {
    under("", |_| {
        let device = device();
        let gate = Gate::new(&device);
        let blocked = device.join(&[gate.at(1)]).unwrap();
        gate.open(u64::MAX);
        assert_eq!([blocked, gate.at(1)].map(|point| device.wait(point, LONG)), [Ok(()), Ok(())]);
    });
}

#[test]
fn a_failed_point_is_not_signalled_while_the_work_before_it_runs() {
    under("", |layer| {
        let device = device();
        let (buffer, (_pinned, pinned)) =
            (filled(&device, &[0; 16]), pinned_copy(&device, &[1; 8]));
        layer.set("hold=transfer");
        let running = upload(&device, &buffer, 0, pinned, NOW);
        device.flush(running, LONG).unwrap();
        layer.set("fail_submit=1");
        let failed = device.copy_from((&buffer, 8), &device, (&buffer, 0), 8, running).unwrap();
        let early = reached_in_vulkan(&device, failed, 2 * BRIEF);
        layer.set("hold=none");
        refused(device.wait(failed, LONG), ErrorKind::DeviceFailed, "vkQueueSubmit");
        assert!(!early);
    });
}

#[test]
fn handles_are_dropped_in_any_order_with_work_in_flight() {
    let (weights, bytes) = (rotations(4, 3), noise(1, 2 << 20));
    for (seed, starved) in (0..24).zip(["transfer", "compute"].into_iter().cycle()) {
        under(&format!("starve={starved},quiet_ms=3"), |_| {
            let device = device();
            let (pinned, source) = pinned_copy(&device, &floats(&[1.0; 4]));
            let [x, y, large] = [16, 16, 2 << 20].map(|size| device.create_buffer(size).unwrap());
            let stream = stream_of(&device, &weights, &streaming(128)).unwrap();
            upload(&device, &large, 0, &bytes[..], NOW);
            (0..3).fold(upload(&device, &x, 0, source, NOW), |after, index| {
                device.matmul(&square(Weights::Stream(&stream, index), 4, &x, &y), after).unwrap()
            });
            let mut handles: Vec<Box<dyn std::any::Any>> = vec![
                Box::new(device),
                Box::new(pinned),
                Box::new(stream),
                Box::new((x, large)),
                Box::new(y),
            ];
            fastrand::Rng::with_seed(seed).shuffle(&mut handles);
        });
    }
}
