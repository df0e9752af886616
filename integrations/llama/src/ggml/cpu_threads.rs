//! Puts the CPU backend's threads to sleep.
//!
//! In a build without OpenMP, they spin for a quarter of a second after each op, such as the lookup
//! that begins a prompt. That takes the cores from the threads that stage weights.

use super::functions::{Backend, Functions};

/// The backend's private state is at least this long, and has its thread pool this early.
const SEARCHED_WORDS: usize = 4;

type SetPool = unsafe extern "C-unwind" fn(Backend, usize);

pub(super) struct CpuThreads {
    set_pool: SetPool,
    /// In words: where a backend points to its state, and where that has the pool.
    state: usize,
    pool: usize,
}

impl CpuThreads {
    /// `None` if the pool cannot be found, which only costs speed.
    ///
    /// # Safety
    /// `cpu` must be a live CPU backend, with its device in the word `device_field`.
    pub unsafe fn probe(ggml: &Functions, cpu: Backend, device_field: usize) -> Option<Self> {
        const MARK: usize = 0x5151_5150;
        // SAFETY: the caller's contract, and the function has this type in ggml-cpu.h. The mark goes
        // into a backend of our own, which never computes.
        unsafe {
            let device = (ggml.backend_get_device)(cpu);
            let registry = (ggml.backend_dev_backend_reg)(device)?;
            let name = c"ggml_backend_cpu_set_threadpool";
            let address = (ggml.backend_reg_get_proc_address)(registry, name.as_ptr());
            let set_pool = std::mem::transmute::<usize, Option<SetPool>>(address)?;
            let (own, state) =
                ((ggml.backend_dev_init)(device, std::ptr::null())?, device_field + 1);
            set_pool(own, MARK);
            // Its state was allocated with it, so a word that is far from it is no pointer to that.
            let words = *own.words().add(state) as *const usize;
            let is_pointer = words.is_aligned() && words.addr().abs_diff(own.address()) < 1 << 30;
            let pool = (0..SEARCHED_WORDS).find(|&word| is_pointer && *words.add(word) == MARK);
            (ggml.backend_free)(own);
            Some(Self { set_pool, state, pool: pool? })
        }
    }

    /// ggml pauses a pool when it is replaced, and resumes it for its next op.
    ///
    /// # Safety
    /// `cpu` must be a live CPU backend that is not computing.
    pub unsafe fn pause(&self, cpu: Backend) {
        // SAFETY: the caller's contract, and the probe has found these words.
        unsafe {
            let pool = *(*cpu.words().add(self.state) as *const usize).add(self.pool);
            (self.set_pool)(cpu, 0);
            (self.set_pool)(cpu, pool);
        }
    }
}
