//! Reference counts, which are atomic only where threads run at once.

#[cfg(not(Py_GIL_DISABLED))]
pub use std::rc::{Rc, Weak};
#[cfg(Py_GIL_DISABLED)]
pub use std::sync::{Arc as Rc, Weak};

/// Allocates first, so that the value is made in its place and not copied there.
#[inline(always)]
pub(super) fn in_place<T>(make: impl FnOnce() -> T) -> Rc<T> {
    let mut place = Rc::new_uninit();
    Rc::get_mut(&mut place).expect("it is new").write(make());
    #[allow(unsafe_code)]
    // SAFETY: it has just been written.
    unsafe {
        place.assume_init()
    }
}
