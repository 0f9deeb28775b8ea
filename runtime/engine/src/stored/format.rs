//! Converts between the engine's types and their stored forms.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use tailrace_core::{
    counter::{Epoch, Era, Seal, Sequence, Term},
    row::Row,
};
use tailrace_crds::{
    assignment::JobReport,
    operation::OperationStatus,
    spec::{ExistingRows, Policy, Route, Transform, UnloggedCascades},
    status::TableNote,
};

/// The stored form of a `Model`.
pub trait Format<Model> {
    fn store(model: &Model) -> Self;
    fn load(self) -> Model;
}

/// Declares a stored struct and converts it field by field, so that a new field of the model does
/// not compile until it has a stored form. `stored as model` pairs fields whose names differ, and
/// the field after `without` is not stored.
macro_rules! stored_struct {
    ($name:ident for $model:ty {
        $($(#[$attribute:meta])* $field:ident $(as $model_field:ident)?: $type:ty,)*
    } $(without $unstored:ident)?) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $($(#[$attribute])* $field: $type,)*
        }

        stored_struct!(@convert $name $model [$($unstored)?] $([$field $($model_field)? $field])*);
    };
    (@convert $name:ident $model:ty [$($unstored:ident)?]
        $([$field:ident $model_field:ident $($_same:ident)?])*
    ) => {
        impl Format<$model> for $name {
            fn store(model: &$model) -> Self {
                Self { $($field: Format::store(&model.$model_field),)* }
            }

            fn load(self) -> $model {
                type Model = $model;
                Model { $($model_field: self.$field.load(),)* $($unstored: Default::default(),)? }
            }
        }
    };
}

/// The same for an enum. Each variant is `Unit`, `Tuple(a: A)` or `Struct { a: A }`, and then `as`
/// and its name in the model if that differs.
macro_rules! stored_enum {
    ($name:ident for $model:ty {
        $($variant:ident
            $(($($item:ident: $item_type:ty),*))?
            $({ $($(#[$attribute:meta])* $field:ident: $field_type:ty),* })?
            $(as $model_variant:ident)?,
        )*
    }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($variant $(($($item_type),*))? $({ $($(#[$attribute])* $field: $field_type),* })?,)*
        }

        stored_enum!(@convert $name $model; $(
            [$variant $($model_variant)? $variant] $(($($item)*))? $({ $($field)* })?,
        )*);
    };
    (@convert $name:ident $model:ty; $(
        [$variant:ident $model_variant:ident $($_same:ident)?]
        $(($($item:ident)*))? $({ $($field:ident)* })?,
    )*) => {
        impl Format<$model> for $name {
            fn store(model: &$model) -> Self {
                type Model = $model;
                match model {
                    $(Model::$model_variant $(($($item),*))? $({ $($field),* })? => Self::$variant
                        $(($(Format::store($item)),*))?
                        $({ $($field: Format::store($field)),* })?,)*
                }
            }

            fn load(self) -> $model {
                type Model = $model;
                match self {
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => Model::$model_variant
                        $(($($item.load()),*))?
                        $({ $($field: $field.load()),* })?,)*
                }
            }
        }
    };
}

pub(super) use stored_enum;
pub(super) use stored_struct;

/// For plain values, and for the API's types, whose YAML is already a contract.
macro_rules! stored_as_is {
    ($($type:ty),*) => {$(
        impl Format<$type> for $type {
            fn store(model: &$type) -> Self {
                model.clone()
            }

            fn load(self) -> $type {
                self
            }
        }
    )*};
}

stored_as_is!(
    bool,
    u8,
    u32,
    u64,
    i64,
    usize,
    String,
    Arc<str>,
    Range<u32>,
    [u64; 2]
);
stored_as_is!(
    ExistingRows,
    OperationStatus,
    Policy,
    Route,
    TableNote,
    Transform,
    UnloggedCascades
);
stored_as_is!(JobReport);

macro_rules! stored_as_number {
    ($($counter:ident),*) => {$(
        impl Format<$counter> for u64 {
            fn store(model: &$counter) -> Self {
                model.0
            }

            fn load(self) -> $counter {
                $counter(self)
            }
        }
    )*};
}

stored_as_number!(Epoch, Era, Seal, Sequence, Term);

macro_rules! stored_as_list {
    ($($collection:ident $(where $bound:ident)?),*) => {$(
        impl<M $(: $bound)?, S: Format<M>> Format<$collection<M>> for Vec<S> {
            fn store(model: &$collection<M>) -> Self {
                model.iter().map(S::store).collect()
            }

            fn load(self) -> $collection<M> {
                self.into_iter().map(S::load).collect()
            }
        }
    )*};
}

stored_as_list!(Vec, VecDeque, BTreeSet where Ord);

impl Format<Row> for Bytes {
    fn store(row: &Row) -> Self {
        row.clone().into_packed()
    }

    fn load(self) -> Row {
        Row::from_packed(self)
    }
}

impl<M, S: Format<M>> Format<Option<M>> for Option<S> {
    fn store(model: &Option<M>) -> Self {
        model.as_ref().map(S::store)
    }

    fn load(self) -> Option<M> {
        self.map(S::load)
    }
}

impl<M, S: Format<M>> Format<Arc<M>> for Box<S> {
    fn store(model: &Arc<M>) -> Self {
        Box::new(S::store(model))
    }

    fn load(self) -> Arc<M> {
        Arc::new((*self).load())
    }
}

impl<M, N, S: Format<M>, T: Format<N>> Format<(M, N)> for (S, T) {
    fn store((first, second): &(M, N)) -> Self {
        (S::store(first), T::store(second))
    }

    fn load(self) -> (M, N) {
        (self.0.load(), self.1.load())
    }
}

/// As an object, for keys that JSON can take as names.
impl<K: Ord + Clone, M, S: Format<M>> Format<BTreeMap<K, M>> for BTreeMap<K, S> {
    fn store(model: &BTreeMap<K, M>) -> Self {
        model
            .iter()
            .map(|(key, value)| (key.clone(), S::store(value)))
            .collect()
    }

    fn load(self) -> BTreeMap<K, M> {
        self.into_iter()
            .map(|(key, value)| (key, value.load()))
            .collect()
    }
}

/// As a list of pairs, for any other keys.
impl<K: Ord, M, J: Format<K>, S: Format<M>> Format<BTreeMap<K, M>> for Vec<(J, S)> {
    fn store(model: &BTreeMap<K, M>) -> Self {
        model
            .iter()
            .map(|(key, value)| (J::store(key), S::store(value)))
            .collect()
    }

    fn load(self) -> BTreeMap<K, M> {
        self.into_iter()
            .map(|(key, value)| (key.load(), value.load()))
            .collect()
    }
}
