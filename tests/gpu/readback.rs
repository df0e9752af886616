//! Tables that a host's own submission brings to host memory.

use sluice::{ErrorKind, Table};

use crate::host::Host;
use crate::support::*;

#[test]
fn rows_arrive_without_their_gaps_however_often_the_commands_are_reused() {
    let host = Host::new(&config());
    let device = host.device();
    let numbers = filled(device, &floats(&Vec::from_iter((0..100u8).map(f32::from))));
    let mut readback = device.create_readback(8).unwrap();
    for first in 0..20u8 {
        let from = (numbers.clone(), 4 * u64::from(first));
        let tables = [
            Table { from: from.clone(), rows: 2, columns: 3, stride: 10, to: 2 },
            Table { from, rows: 1, columns: 2, stride: 2, to: 0 },
        ];
        let record = |done| unsafe { readback.record(&tables, done) }.unwrap();
        device.wait(host.submit_recorded(NOW, record), LONG).unwrap();
        let arrived = unsafe { readback.data().cast::<[f32; 8]>().read() };
        assert_eq!(arrived, [0, 1, 0, 1, 2, 10, 11, 12].map(|at| f32::from(first + at)));
    }
}

#[test]
fn a_table_beyond_either_end_is_refused() {
    let device = device();
    let (from, mut readback) =
        (device.create_buffer(64).unwrap(), device.create_readback(8).unwrap());
    let good = Table { from: (from, 0), rows: 2, columns: 4, stride: 12, to: 0 };
    let tables = [
        Table { stride: 13, ..good.clone() },
        Table { to: 1, ..good.clone() },
        Table { rows: 0, ..good },
    ];
    for table in tables {
        let outcome = unsafe { readback.record(&[table], NOW) };
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}
