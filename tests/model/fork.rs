//! A forked child may open models, whatever its parent's other threads were doing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sluice::WeightFile;

use crate::support::Folder;

#[test]
fn a_child_opens_files_while_its_parent_was_doing_the_same() {
    let (folder, is_done) = (Folder::new(), AtomicBool::new(false));
    let path = folder.add("weights", [7; 100]);
    // SAFETY: the child only opens a file, and ends without running the test harness.
    let child_status = |_| unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(20);
            libc::_exit(WeightFile::open(&path).is_err().into());
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    let failure = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                WeightFile::open(&path).unwrap();
            }
        });
        let failure = (0..200).map(child_status).find(|&status| status != 0);
        is_done.store(true, Relaxed);
        failure
    });
    assert_eq!(failure, None);
}
