//! Leaves a mark when the process dies of a memory fault or an abort.
//!
//! LMDB trusts its file, so a damaged page can kill the process at any time, and would kill it again
//! after each restart. The mark makes the next start check every page. Being killed leaves no mark,
//! so that restart stays quick.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

const SIGNALS: [c_int; 3] = [libc::SIGBUS, libc::SIGSEGV, libc::SIGABRT];

static MARK: AtomicPtr<libc::c_char> = AtomicPtr::new(ptr::null_mut());
static EARLIER: OnceLock<[libc::sigaction; 3]> = OnceLock::new();

/// From here on, a fatal fault creates the file `mark`. A process has one mark.
pub(super) fn arm(mark: &Path) {
    let Ok(mark) = CString::new(mark.as_os_str().as_bytes()) else { return };
    // The path is never freed, because a handler may be reading it.
    MARK.store(mark.into_raw(), Ordering::Release);
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    EARLIER.get_or_init(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
        SIGNALS.map(|signal| {
            let mut earlier = mem::zeroed();
            libc::sigaction(signal, &action, &mut earlier);
            earlier
        })
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    const WORDS: &[u8] = b"Millrace met a fatal fault. The next start checks the whole store for damage.\n";
    // SAFETY: these calls are async-signal-safe, `MARK` is a C string that is never freed, and the
    // kernel passes a valid `info`.
    unsafe {
        libc::open(MARK.load(Ordering::Acquire), libc::O_CREAT | libc::O_WRONLY, 0o600);
        libc::write(libc::STDERR_FILENO, WORDS.as_ptr().cast(), WORDS.len());
        if (*info).si_code <= 0 {
            libc::raise(signal);
        } else if let Some((earlier, at)) = EARLIER.get().zip(SIGNALS.iter().position(|it| *it == signal)) {
            // The fault repeats on return, and the standard library's handler can then name a stack overflow.
            libc::sigaction(signal, &earlier[at], ptr::null_mut());
        }
    }
}
