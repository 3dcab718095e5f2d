//! Builds Python classes from safe Rust functions, on the C API.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::{self, null_mut};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, Py_ssize_t, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use super::arguments::{Arguments, arguments};
use super::object::{ClassOf, Instance, Object, ObjectResult, Payload, dealloc};
use super::trampoline::{Trampoline, borrow};
use crate::message::{Field, MessageType};

fn leak_text(parts: &[&str]) -> *const c_char {
    let mut text = String::with_capacity(parts.iter().map(|part| part.len()).sum::<usize>() + 1);
    text.extend(parts.iter().copied().chain(["\0"]));
    text.leak().as_ptr().cast()
}

/// Defines the method of [`Class`] that fills one slot. The slot calls `$function`, a `$bound`.
macro_rules! slots {
    ($(
        $(#[$doc:meta])*
        $name:ident($slot:ident, $($bound:tt)*) |$py:ident, $this:ident, $function:ident $(, $arg:ident: $type:ty)*|
            -> $result:ty, or $failure:expr, $body:block
    )*) => {$(
        $(#[$doc])*
        #[allow(unsafe_code)]
        pub fn $name<F: Copy + for<'py> $($bound)*>(self, _: F) -> Self {
            unsafe extern "C" fn slot<T: Payload, F: Copy + for<'py> $($bound)*>(
                this: *mut PyObject $(, $arg: $type)*
            ) -> $result {
                // SAFETY: CPython calls a slot attached, with an instance of its class, and keeps
                // the arguments alive meanwhile. The builder was given an `F`.
                unsafe { Trampoline::<T, F>::enter(this, $failure, |$py, $this, $function| $body) }
            }
            self.slot(ffi::$slot, slot::<T, F> as *mut c_void)
        }
    )*};
}

/// A class whose instances hold a `T`. It lives as long as the process.
pub struct Class<T> {
    slots: Vec<ffi::PyType_Slot>,
    methods: Vec<(&'static str, ffi::PyMethodDef)>,
    properties: Vec<ffi::PyGetSetDef>,
    flags: c_uint,
    /// What [`message_type`] finds.
    message: Option<&'static MessageType>,
    payload: PhantomData<T>,
}

/// The type that a class was given, which is noted just before its table of properties.
///
/// # Safety
///
/// [`Class::create`] made this very class, with a type.
#[allow(unsafe_code)]
unsafe fn message_type(class: *mut PyObject) -> &'static MessageType {
    // SAFETY: the caller's promise. CPython keeps the pointer that it was given, and the table is leaked.
    unsafe {
        &*(*ffi::PyType_GetSlot(class.cast(), ffi::Py_tp_getset).cast::<ffi::PyGetSetDef>().sub(1)).closure.cast()
    }
}

const GIVEN: &str = "CPython passes an object here";

impl<T: Payload> Class<T> {
    pub fn new() -> Self {
        let flags = (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION) as c_uint;
        Self {
            slots: Vec::new(),
            methods: Vec::new(),
            properties: Vec::new(),
            flags,
            message: None,
            payload: PhantomData,
        }
        .slot(ffi::Py_tp_dealloc, dealloc::<T> as *mut c_void)
    }

    fn slot(mut self, slot: c_int, pfunc: *mut c_void) -> Self {
        self.slots.push(ffi::PyType_Slot { slot, pfunc });
        self
    }

    /// The root of the classes that hold a `T`. Python can neither instantiate nor alter it, which
    /// keeps `object.__new__` from making an instance of any of them without a payload.
    pub fn layout(py: Python<'_>) -> PyResult<ClassOf<T>> {
        let mut class = Self::new();
        class.flags |= (ffi::Py_TPFLAGS_BASETYPE | ffi::Py_TPFLAGS_IMMUTABLETYPE) as c_uint;
        class.create("Native", PyTuple::new(py, [py.get_type::<PyAny>()])?)
    }

    slots! {
        len(Py_sq_length, Fn(&T) -> usize) |_py, this, f| -> Py_ssize_t, or -1, { Ok(f(this) as Py_ssize_t) }
        item(Py_sq_item, Fn(Python<'py>, &T, isize) -> ObjectResult<'py>) |py, this, f, index: Py_ssize_t|
            -> *mut PyObject, or null_mut(), { f(py, this, index).map(Bound::into_ptr) }
        subscript(Py_mp_subscript, Fn(&T, &Object<'py>) -> ObjectResult<'py>) |py, this, f, key: *mut PyObject|
            -> *mut PyObject, or null_mut(), { f(this, borrow(py, &key).expect(GIVEN)).map(Bound::into_ptr) }
        /// The value is `None` for `del`.
        assign(Py_mp_ass_subscript, Fn(&T, &Object<'py>, Option<&Object<'py>>) -> PyResult<()>)
            |py, this, f, key: *mut PyObject, value: *mut PyObject|
            -> c_int, or -1, { f(this, borrow(py, &key).expect(GIVEN), borrow(py, &value)).map(|()| 0) }
        contains(Py_sq_contains, Fn(&T, &Object<'py>) -> PyResult<bool>) |py, this, f, key: *mut PyObject|
            -> c_int, or -1, { f(this, borrow(py, &key).expect(GIVEN)).map(c_int::from) }
        iter(Py_tp_iter, Fn(Python<'py>, &T) -> ObjectResult<'py>) |py, this, f|
            -> *mut PyObject, or null_mut(), { f(py, this).map(Bound::into_ptr) }
        next(Py_tp_iternext, Fn(Python<'py>, &T) -> PyResult<Option<Object<'py>>>) |py, this, f|
            -> *mut PyObject, or null_mut(), { Ok(f(py, this)?.map_or(null_mut(), Bound::into_ptr)) }
        repr(Py_tp_repr, Fn(Python<'py>, &T) -> ObjectResult<'py>) |py, this, f|
            -> *mut PyObject, or null_mut(), { f(py, this).map(Bound::into_ptr) }
        str(Py_tp_str, Fn(Python<'py>, &T) -> ObjectResult<'py>) |py, this, f|
            -> *mut PyObject, or null_mut(), { f(py, this).map(Bound::into_ptr) }
        /// Takes keyword arguments only.
        init(Py_tp_init, Fn(&T, &Bound<'py, PyDict>) -> PyResult<()>)
            |py, this, f, positional: *mut PyObject, keywords: *mut PyObject| -> c_int, or -1, {
            if ffi::PyTuple_Size(positional) != 0 {
                return Err(PyTypeError::new_err("No positional arguments allowed"));
            }
            borrow(py, &keywords).map_or(Ok(()), |keywords| f(this, keywords.cast()?)).map(|()| 0)
        }
    }

    /// Answers `==` if given true, and `!=` if given false. Instances become unhashable.
    /// The function is entered with no lock, because it may need two.
    #[allow(unsafe_code)]
    pub fn equality<F: Copy + for<'py> Fn(&T, &Object<'py>, bool) -> ObjectResult<'py>>(self, _: F) -> Self {
        unsafe extern "C" fn slot<T: Payload, F: Copy + for<'py> Fn(&T, &Object<'py>, bool) -> ObjectResult<'py>>(
            this: *mut PyObject,
            other: *mut PyObject,
            operator: c_int,
        ) -> *mut PyObject {
            // SAFETY: as for every slot, and the function takes its own locks.
            unsafe {
                Trampoline::<T, F>::enter_unlocked(this, null_mut(), |py, this, f| {
                    match operator {
                        ffi::Py_EQ | ffi::Py_NE => f(this, borrow(py, &other).expect(GIVEN), operator == ffi::Py_EQ),
                        _ => Ok(py.NotImplemented().into_bound(py)),
                    }
                    .map(Bound::into_ptr)
                })
            }
        }
        self.slot(ffi::Py_tp_richcompare, slot::<T, F> as *mut c_void)
    }

    /// Makes an instance its own iterator.
    pub fn self_iterating(self) -> Self {
        self.slot(ffi::Py_tp_iter, ffi::PyObject_SelfIter as *mut c_void)
    }

    #[allow(unsafe_code)]
    pub fn constructor<F>(mut self, ty: &'static MessageType, _: F) -> Self
    where
        F: Copy + for<'py> Fn(Python<'py>, &'static MessageType) -> ObjectResult<'py>,
    {
        unsafe extern "C" fn slot<
            T: Payload,
            F: Copy + for<'py> Fn(Python<'py>, &'static MessageType) -> ObjectResult<'py>,
        >(
            class: *mut PyObject,
            _: *mut PyObject,
            _: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: CPython calls this attached, with the class, which has no subclass. The builder was given an `F`.
            unsafe { Trampoline::<T, F>::guard(null_mut(), |py, f| f(py, message_type(class)).map(Bound::into_ptr)) }
        }
        self.message = Some(ty);
        self.flags &= !(ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION as c_uint);
        self.slot(ffi::Py_tp_new, slot::<T, F> as *mut c_void)
    }

    /// `signature` is as `inspect` shows it, such as `pop($self, index=-1)`.
    #[allow(unsafe_code)]
    pub fn method<F>(self, signature: &'static str, _: F) -> Self
    where
        F: Copy + for<'py> Fn(Python<'py>, &T, &Arguments<'_, 'py>) -> ObjectResult<'py>,
    {
        unsafe extern "C" fn slot<
            T: Payload,
            F: Copy + for<'py> Fn(Python<'py>, &T, &Arguments<'_, 'py>) -> ObjectResult<'py>,
        >(
            this: *mut PyObject,
            values: *const *mut PyObject,
            count: Py_ssize_t,
            names: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: as for every slot, and a method descriptor checks the class of `this`.
            unsafe {
                Trampoline::<T, F>::enter(this, null_mut(), |py, this, f| {
                    f(py, this, &arguments(py, values, count, &names)).map(Bound::into_ptr)
                })
            }
        }
        self.add_method(signature, slot::<T, F>, 0)
    }

    /// The class has no subclass, so this is bound to it once, and not at each call.
    #[allow(unsafe_code)]
    pub fn class_method<F>(mut self, ty: &'static MessageType, signature: &'static str, _: F) -> Self
    where
        F: Copy + for<'py> Fn(&'static MessageType, &Arguments<'_, 'py>) -> ObjectResult<'py>,
    {
        unsafe extern "C" fn slot<
            T: Payload,
            F: Copy + for<'py> Fn(&'static MessageType, &Arguments<'_, 'py>) -> ObjectResult<'py>,
        >(
            class: *mut PyObject,
            values: *const *mut PyObject,
            count: Py_ssize_t,
            names: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: as in `constructor`, and the arguments outlive the call.
            unsafe {
                Trampoline::<T, F>::guard(null_mut(), |py, f| {
                    f(message_type(class), &arguments(py, values, count, &names)).map(Bound::into_ptr)
                })
            }
        }
        self.message = Some(ty);
        self.add_method(signature, slot::<T, F>, ffi::METH_CLASS)
    }

    fn add_method(mut self, signature: &'static str, slot: ffi::PyCFunctionFastWithKeywords, flags: c_int) -> Self {
        let name = signature.split('(').next().unwrap_or_default();
        let definition = ffi::PyMethodDef {
            ml_name: leak_text(&[name]),
            ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: slot },
            ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS | flags,
            ml_doc: leak_text(&[signature, "\n--\n\n"]),
        };
        self.methods.push((name, definition));
        self
    }

    /// A data descriptor, which takes the place of any method of its name. The value is `None` for `del`.
    #[allow(unsafe_code)]
    pub fn field<G, S>(mut self, field: &'static Field, _: G, _: S) -> Self
    where
        G: Copy + for<'py> Fn(Python<'py>, &T, &'static Field) -> ObjectResult<'py>,
        S: Copy + Fn(&T, &'static Field, Option<&Object<'_>>) -> PyResult<()>,
    {
        unsafe extern "C" fn get<
            T: Payload,
            G: Copy + for<'py> Fn(Python<'py>, &T, &'static Field) -> ObjectResult<'py>,
        >(
            this: *mut PyObject,
            field: *mut c_void,
        ) -> *mut PyObject {
            // SAFETY: as for every slot; the descriptor checks the class of `this`, and its closure is the field.
            unsafe {
                Trampoline::<T, G>::enter(this, null_mut(), |py, this, f| {
                    f(py, this, &*field.cast()).map(Bound::into_ptr)
                })
            }
        }
        unsafe extern "C" fn set<T: Payload, S: Copy + Fn(&T, &'static Field, Option<&Object<'_>>) -> PyResult<()>>(
            this: *mut PyObject,
            value: *mut PyObject,
            field: *mut c_void,
        ) -> c_int {
            // SAFETY: as in `get`.
            unsafe {
                Trampoline::<T, S>::enter(this, -1, |py, this, f| {
                    f(this, &*field.cast(), borrow(py, &value)).map(|()| 0)
                })
            }
        }
        self.methods.retain(|method| method.0 != field.name);
        self.properties.push(ffi::PyGetSetDef {
            name: leak_text(&[&field.name]),
            get: Some(get::<T, G>),
            set: Some(set::<T, S>),
            doc: ptr::null(),
            closure: ptr::from_ref(field).cast_mut().cast(),
        });
        self
    }

    /// `mixins` are Python classes with empty `__slots__`.
    pub fn build<'py>(
        self,
        py: Python<'py>,
        name: &str,
        mixins: &[Object<'py>],
        layout: &ClassOf<T>,
    ) -> PyResult<ClassOf<T>> {
        let layout = layout.bind(py).as_any();
        self.create(name, PyTuple::new(py, mixins.iter().chain([layout]).collect::<Vec<_>>())?)
    }

    #[allow(unsafe_code)]
    fn create(mut self, name: &str, bases: Bound<'_, PyTuple>) -> PyResult<ClassOf<T>> {
        let py = bases.py();
        let to_bind: Vec<_> = self
            .methods
            .iter()
            .filter(|method| method.1.ml_flags & ffi::METH_CLASS != 0)
            .map(|method| method.0)
            .collect();
        let methods: Vec<_> = self.methods.drain(..).map(|method| method.1).chain([Default::default()]).collect();
        let closure = self.message.map_or(null_mut(), |ty| ptr::from_ref(ty).cast_mut().cast());
        let note = ffi::PyGetSetDef { closure, ..Default::default() };
        let properties: Vec<_> =
            [note].into_iter().chain(self.properties.drain(..)).chain([Default::default()]).collect();
        self = self
            .slot(ffi::Py_tp_methods, methods.leak().as_mut_ptr().cast())
            .slot(ffi::Py_tp_getset, properties.leak().as_mut_ptr().wrapping_add(1).cast())
            .slot(0, null_mut());
        let mut spec = ffi::PyType_Spec {
            name: leak_text(&["tensorwire.pb2.", name]),
            basicsize: size_of::<Instance<T>>() as c_int,
            itemsize: 0,
            flags: self.flags,
            slots: self.slots.as_mut_ptr(),
        };
        // SAFETY: each table ends with a zeroed entry, and those that CPython keeps are leaked.
        let class =
            unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpecWithBases(&mut spec, bases.as_ptr())) }?;
        // Instances are allocated without a dictionary or a header for the cycle collector.
        let flags: c_uint = class.getattr("__flags__")?.extract()?;
        if flags & ffi::Py_TPFLAGS_HAVE_GC as c_uint != 0 || class.getattr("__dictoffset__")?.is_truthy()? {
            return Err(PyTypeError::new_err(format!("every base of {name} must have empty __slots__")));
        }
        to_bind.into_iter().try_for_each(|name| class.setattr(name, class.getattr(name)?))?;
        // SAFETY: the class was just made with this size and `dealloc`, and checked for extras.
        Ok(unsafe { ClassOf::new(class.cast_into()?) })
    }
}

/// Gives a class that nothing else has seen yet a metaclass, for which the stable ABI has no call before 3.12.
#[allow(unsafe_code)]
pub fn set_metaclass(class: &Bound<'_, PyType>, metaclass: Bound<'_, PyType>) -> PyResult<()> {
    let plain = class.get_type();
    if !metaclass.is_subclass(&plain)? || metaclass.getattr("__basicsize__")?.ne(plain.getattr("__basicsize__")?)? {
        return Err(PyTypeError::new_err("a metaclass may add nothing to `type` but methods"));
    }
    // SAFETY: both lay their instances out alike. The class is never freed, so it keeps the reference.
    unsafe { (*class.as_ptr()).ob_type = metaclass.into_ptr().cast() };
    Ok(())
}
