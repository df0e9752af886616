//! Finds an id that names no expert, where the CPU never sees the ids.

use std::sync::Arc;

use parking_lot::Mutex;

use super::call::{Call, Part, first_word};
use super::steps::Step;
use crate::error::{Error, Result, error};
use crate::gpu::{Buffer, Placement};
use crate::offload::kernels;
use crate::offload::operand::bind_whole;

/// That of `check_ids.comp`: whether there is a fault, its token and its id.
type Report = [u32; 3];

/// Host memory for reports that no call is using.
pub(super) type SpareReports = Arc<Mutex<Vec<Buffer>>>;

/// One call's check. The work must hold it until it is done.
pub(super) struct IdCheck {
    report: Buffer,
    spares: SpareReports,
    name: Arc<str>,
    experts: u64,
}

impl IdCheck {
    pub fn new(call: &Call<'_>, spares: &SpareReports) -> Result<Self> {
        let (spare, size) = (spares.lock().pop(), size_of::<Report>() as u64);
        let report = spare.map_or_else(|| Buffer::allocate(call.gpu, size, Placement::Host), Ok)?;
        let (name, experts) = (call.layer.name.clone(), call.layer.shape.experts);
        let check = Self { report, spares: spares.clone(), name, experts };
        let _open = call.gpu.open()?;
        // SAFETY: the memory is mapped while the device is open, and no work has it.
        unsafe { check.address().write_volatile(Report::default()) };
        Ok(check)
    }

    fn address(&self) -> *mut Report {
        self.report.mapped().expect("host memory is mapped") as *mut Report
    }

    /// It runs beside the step before it.
    pub fn step(&self, call: &Call<'_>, part: &Part) -> Result<Step> {
        let ids = part.ids.expect("a call with no ids has no check");
        let constants = [
            first_word(ids),
            call.choices(&part.tokens),
            call.per_token,
            self.experts,
            part.tokens.start,
        ];
        let bindings = [ids.0, bind_whole(&self.report), ids.0, ids.0, ids.0];
        let source = kernels::plain("check_ids", &[]);
        let step = Step::new(call.gpu, &source, bindings, &[&constants], [1, 1])?;
        Ok(Step { waits: false, ..step })
    }

    /// # Safety
    /// The steps must be done and their writes published to the host, and the device must be open.
    pub unsafe fn fault(&self) -> Option<Error> {
        // SAFETY: the caller's contract.
        let [has_fault, token, id] = unsafe { self.address().read_volatile() };
        let (Self { name, experts, .. }, id) = (self, id as i32);
        (has_fault != 0).then(|| {
            error!(InvalidArgument, "token {token} names expert {id}, and {name} has {experts}")
        })
    }
}

impl Drop for IdCheck {
    fn drop(&mut self) {
        self.spares.lock().push(self.report.clone());
    }
}
