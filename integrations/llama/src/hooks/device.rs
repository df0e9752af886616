//! Takes over Vulkan's devices, and keeps BLAS from taking their offloaded ops.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use sluice::format_size;

use super::{backend, buffers};
use crate::abi::{self, AskAboutOp, Backend, BufferType, Device, Properties, Ptr, Tensor, ggml};
use crate::settings::{self, Settings};
use crate::{Result, layer, plan, report};

/// Left free beside the ring, since ggml allocates scratch memory as it goes and dies if it cannot.
const HEADROOM: u64 = 256 << 20;

/// A Vulkan device of ggml's that the plug-in has taken over.
pub struct Seat {
    pub device: Ptr<Device>,
    pub stock: Device,
    pub name: CString,
    pub budget: u64,
    pub report: bool,
    /// Cleared for good when Sluice steps aside.
    streams: AtomicBool,
    /// The budget is the device's, so only one context at a time has a ring.
    pub has_ring: AtomicBool,
}

static SEATS: OnceLock<Vec<Seat>> = OnceLock::new();
static BLAS_SUPPORTS_OP: OnceLock<AskAboutOp> = OnceLock::new();

pub fn install() -> Result<()> {
    let devices = abi::open()?;
    if !layer::is_in_ggmls_instance() {
        return Err("the Vulkan layer was not loaded, which `sluice run` sees to".into());
    }
    // The devices get their names all the same, so that `-dev Sluice0` goes on working.
    let settings = layer::check_environment().and_then(|()| Settings::read());
    let settings = settings.inspect_err(crate::step_aside).ok();
    let Settings { budget, report } = settings.unwrap_or_default();
    let keep_names = settings::names_vulkan_devices();
    let seat = |(index, &device): (usize, &Ptr<Device>)| {
        // SAFETY: the device lives for good, and its name is a C string.
        let (stock, name) =
            unsafe { (*device.raw(), CStr::from_ptr(((*device.raw()).name)(device))) };
        let name = if keep_names { name.into() } else { CString::new(format!("Sluice{index}"))? };

        Ok(Seat {
            device,
            stock,
            name,
            budget,
            report,
            streams: settings.is_some().into(),
            has_ring: false.into(),
        })
    };
    let seats = devices.iter().enumerate().map(seat).collect::<Result<_>>()?;
    for seat in SEATS.get_or_init(|| seats) {
        _ = seat.check_room().inspect_err(|cause| seat.step_aside(cause));
        // SAFETY: the layout is known, and programs load backends before they use any.
        let table = unsafe { &mut *seat.device.raw() };
        table.name = name;
        table.memory = memory;
        table.properties = properties;
        table.new_backend = new_backend;
        table.buffer_type = buffer_type;
        table.host_buffer_type = table.host_buffer_type.and(Some(host_buffer_type));
        table.supports_op = supports_op;
        table.offloads_op = table.offloads_op.and(Some(offloads_op));
    }
    if let Some(blas) = ggml().devices_of(c"BLAS").first() {
        // SAFETY: as above.
        let table = unsafe { &mut *blas.raw() };
        BLAS_SUPPORTS_OP
            .get_or_init(|| std::mem::replace(&mut table.supports_op, blas_supports_op));
    }
    if report {
        report::say_at_exit_if_unused();
    }
    Ok(())
}

impl Seat {
    fn of(device: Ptr<Device>) -> &'static Self {
        let mut seats = SEATS.get().into_iter().flatten();
        seats.find(|seat| seat.device == device).expect("only seated devices have these hooks")
    }

    pub fn streams(&self) -> bool {
        self.streams.load(Ordering::Relaxed)
    }

    pub fn step_aside(&self, cause: &impl std::fmt::Display) {
        if self.streams.swap(false, Ordering::Relaxed) {
            crate::step_aside(&format_args!("{}: {cause}", self.name.to_string_lossy()));
        }
    }

    pub fn check_room(&self) -> Result<()> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the function is the device's own, and the outputs are valid.
        unsafe { (self.stock.memory)(self.device, &raw mut free, &raw mut total) };
        if self.budget == 0 || free as u64 >= self.budget.saturating_add(HEADROOM) {
            return Ok(());
        }
        let [free, budget, headroom] = [free as u64, self.budget, HEADROOM].map(format_size);
        Err(format!("{free} of GPU memory is free, too little for a --budget of {budget} and {headroom} to spare").into())
    }

    /// Keeps the ring's memory from llama.cpp until the ring has it.
    fn without_ring(&self, free: usize) -> usize {
        let pending = self.streams() && !self.has_ring.load(Ordering::Relaxed);
        free.saturating_sub(if pending { self.budget as usize } else { 0 })
    }

    /// llama.cpp's own rule.
    ///
    /// # Safety
    /// The op must be alive.
    unsafe fn would_offload(&self, op: Ptr<Tensor>) -> bool {
        // SAFETY: the caller's contract, and the function is the device's own.
        self.stock.offloads_op.is_some_and(|offloads| unsafe { offloads(self.device, op) })
    }
}

extern "C-unwind" fn name(device: Ptr<Device>) -> *const c_char {
    Seat::of(device).name.as_ptr()
}

unsafe extern "C-unwind" fn memory(device: Ptr<Device>, free: *mut usize, total: *mut usize) {
    let seat = Seat::of(device);
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe {
        (seat.stock.memory)(device, free, total);
        *free = seat.without_ring(*free);
    }
}

unsafe extern "C-unwind" fn properties(device: Ptr<Device>, out: *mut Properties) {
    let seat = Seat::of(device);
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe {
        (seat.stock.properties)(device, out);
        (*out).name = seat.name.as_ptr();
        (*out).free_memory = seat.without_ring((*out).free_memory);
    }
}

unsafe extern "C-unwind" fn new_backend(
    device: Ptr<Device>,
    parameters: *const c_char,
) -> Option<Ptr<Backend>> {
    let seat = Seat::of(device);
    // SAFETY: ggml's contract for the function that this stands in for, and the backend is new.
    unsafe {
        (seat.stock.new_backend)(device, parameters).inspect(|&new| backend::take_over(new, seat))
    }
}

unsafe extern "C-unwind" fn buffer_type(device: Ptr<Device>) -> Option<Ptr<BufferType>> {
    // SAFETY: ggml's contract for the function that this stands in for. Buffer types live for good.
    unsafe {
        (Seat::of(device).stock.buffer_type)(device).inspect(|&kind| buffers::watch_type(kind))
    }
}

unsafe extern "C-unwind" fn host_buffer_type(device: Ptr<Device>) -> Option<Ptr<BufferType>> {
    // SAFETY: as above.
    unsafe {
        Seat::of(device).stock.host_buffer_type?(device).inspect(|&kind| buffers::watch_type(kind))
    }
}

unsafe extern "C-unwind" fn supports_op(device: Ptr<Device>, op: Ptr<Tensor>) -> bool {
    plan::note_question();
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe { (Seat::of(device).stock.supports_op)(device, op) }
}

unsafe extern "C-unwind" fn offloads_op(device: Ptr<Device>, op: Ptr<Tensor>) -> bool {
    let seat = Seat::of(device);
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe {
        let offloads = seat.would_offload(op);
        if offloads && seat.streams() {
            plan::note_offload(op);
        }
        offloads
    }
}

/// The scheduler offers the GPU only what would fall to the CPU backend, and BLAS comes before that.
unsafe extern "C-unwind" fn blas_supports_op(blas: Ptr<Device>, op: Ptr<Tensor>) -> bool {
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe {
        let mut sources = (*op.raw()).sources.into_iter().flatten();
        let takes = |seat: &Seat| {
            seat.streams()
                && backend::exists_on(seat)
                && seat.would_offload(op)
                && (seat.stock.supports_op)(seat.device, op)
        };
        let for_gpu = sources.any(|source| ggml().is_host_weight(&*source.raw()))
            && SEATS.get().into_iter().flatten().any(takes);
        !for_gpu && BLAS_SUPPORTS_OP.get().is_some_and(|supports| supports(blas, op))
    }
}
