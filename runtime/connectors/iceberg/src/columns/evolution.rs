//! How a table's schema follows a target. A column keeps its field's id for as long as the files that
//! have that id hold its values.

use std::{collections::BTreeSet, sync::Arc};

use iceberg::spec::{ListType, NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use tailrace_core::{
    ddl::{Mirroring, Reshape},
    fault::{Fault, Result},
    table::{Column, TableDef, same_name},
    target::Target,
};

use super::{TEXT_SUFFIX, form::Form, misfit, text_column};

/// How far a schema may be changed for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leeway {
    None,
    /// Columns are added at the end, promoted and made optional.
    Widen,
    /// And they take the target's order.
    Mirror,
    /// The rows all go, so a column of another type gets a new field too.
    Retype,
    /// And the job's columns that the target lacks are dropped.
    Rebuild,
}

impl Leeway {
    pub fn of(reshape: &Reshape, removes_rows: bool) -> Self {
        match reshape {
            Reshape::Never => Self::None,
            _ if !removes_rows => Self::Widen,
            Reshape::Widen { .. } => Self::Retype,
            Reshape::Rebuild { .. } => Self::Rebuild,
        }
    }
}

/// A schema that is being changed.
pub struct Fields {
    pub list: Vec<NestedFieldRef>,
    pub identifiers: Vec<i32>,
    pub last_id: i32,
    /// The ids of those that the job writes. The others are the table's owner's.
    pub own: BTreeSet<i32>,
}

impl Fields {
    pub fn into_schema(self, target: &Target) -> Result<Schema> {
        let builder = Schema::builder().with_fields(self.list);
        let schema = builder.with_identifier_field_ids(self.identifiers).build();
        schema.map_err(|error| misfit(target, format!("cannot take its columns: {error}")))
    }

    /// Drops and renames columns, each with its text column.
    pub fn mirror(&mut self, change: &Mirroring) {
        let mut fields = Vec::new();
        for field in &self.list {
            let (name, suffix) = match field.name.strip_suffix(TEXT_SUFFIX) {
                Some(name) if change.before.find(&field.name).is_none() => (name, TEXT_SUFFIX),
                _ => (field.name.as_str(), ""),
            };
            let name = change
                .before
                .find(name)
                .map_or(name, |at| &change.before.columns[at].name);
            let renamed = change.renamed.iter().find(|(old, _)| old == name);
            match renamed {
                Some((_, new)) => fields.push(Arc::new(NestedField {
                    name: format!("{new}{suffix}"),
                    ..NestedField::clone(field)
                })),
                None if change.before.find(name).is_some() && change.origin(name).is_none() => {}
                None => fields.push(field.clone()),
            }
        }
        self.list = fields;
    }

    /// Makes room for the target's rows. Returns its columns that got new fields.
    pub fn fit(&mut self, target: &Target, leeway: Leeway) -> Result<Vec<usize>> {
        if leeway == Leeway::None {
            return Ok(Vec::new());
        }
        let old = std::mem::take(&mut self.list);
        let (mut fitted, mut added) = (Vec::new(), Vec::new());
        for (at, column) in target.def.columns.iter().enumerate() {
            let found = find_field(&old, &target.def, &column.name);
            let field = match found.and_then(|place| follow(&old[place], column, leeway)) {
                Some(field) => field,
                None if found.is_none() || leeway >= Leeway::Retype => {
                    added.push(at);
                    let has_text = old.iter().any(|own| own.name == text_column(&column.name));
                    let is_key = target.key.contains(&at) && !column.nullable && !has_text;
                    self.new_field(column, is_key && leeway >= Leeway::Retype)
                }
                None => return Err(cannot_widen(target, column)),
            };
            self.own.insert(field.id);
            fitted.push((found, Arc::new(field)));
        }
        self.identifiers = identifiers(target.key.iter().map(|&at| &*fitted[at].1));

        let mut others = Vec::new();
        for (place, field) in old.iter().enumerate() {
            let is_fitted = fitted.iter().any(|(found, _)| *found == Some(place));
            let is_text_of = |(_, own): &(_, NestedFieldRef)| text_column(&own.name) == field.name;
            let goes = leeway == Leeway::Rebuild
                && self.own.contains(&field.id)
                && !fitted.iter().any(is_text_of);
            if !is_fitted && !goes {
                others.push((Some(place), optional(field)));
            }
        }
        fitted.extend(others);
        if leeway == Leeway::Widen {
            fitted.sort_by_key(|(found, _)| found.unwrap_or(usize::MAX));
        }
        self.list = fitted.into_iter().map(|(_, field)| field).collect();
        Ok(added)
    }

    /// Gives the field a text column. It is NULL itself wherever that has a value.
    pub fn add_text_column(&mut self, id: i32) {
        let Some(field) = self.list.iter_mut().find(|field| field.id == id) else {
            return;
        };
        *field = optional(field);
        let name = field.name.clone();
        if self.identifiers.contains(&id) {
            self.identifiers.clear();
        }
        let doc = format!("The text of each value that the type of {name} cannot hold");
        let field = self.new_field(&Column::text(&text_column(&name), None), false);
        self.own.insert(field.id);
        self.list.push(Arc::new(field.with_doc(doc)));
    }

    fn new_field(&mut self, column: &Column, is_required: bool) -> NestedField {
        let form = Form::of(column);
        self.last_id += 1;
        let id = self.last_id;
        let mut kind = Type::Primitive(form.primitive());
        if form.is_list() {
            self.last_id += 1;
            kind = list_of(self.last_id, kind);
        }
        NestedField::new(id, &column.name, kind, is_required)
    }
}

/// The place of the column's field: that of its name, or else one that differs in case alone.
pub fn find_field(fields: &[NestedFieldRef], def: &TableDef, name: &str) -> Option<usize> {
    let is_free = |field: &NestedField| def.columns.iter().all(|other| other.name != field.name);
    let is_alike = |field: &NestedFieldRef| same_name(&field.name, name) && is_free(field);
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(is_alike))
}

/// Whether the type holds every value of the form, in the same cells.
pub fn holds(kind: &Type, form: &Form) -> bool {
    primitive_in(kind, form).is_some_and(|own| covers(own, &form.primitive()))
}

/// The type, or that of its items if the form is a list.
fn primitive_in<'a>(kind: &'a Type, form: &Form) -> Option<&'a PrimitiveType> {
    match kind {
        Type::List(list) if form.is_list() => list.element_field.field_type.as_primitive_type(),
        Type::Primitive(primitive) if !form.is_list() => Some(primitive),
        _ => None,
    }
}

/// Whether the types are equal, or Iceberg promotes the second to the first.
fn covers(wide: &PrimitiveType, narrow: &PrimitiveType) -> bool {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    match (wide, narrow) {
        (Long, Int) | (Double, Float) => true,
        (
            Decimal { precision, scale },
            Decimal {
                precision: fewer,
                scale: same,
            },
        ) => precision >= fewer && scale == same,
        _ => wide == narrow,
    }
}

/// The field as the column needs it, if its files can still be read so.
fn follow(field: &NestedField, column: &Column, leeway: Leeway) -> Option<NestedField> {
    let form = Form::of(column);
    let mut field = field.clone();
    field.required &= !column.nullable;
    if leeway == Leeway::Rebuild {
        field.name.clone_from(&column.name);
    }
    if holds(&field.field_type, &form) {
        return Some(field);
    }
    if !covers(&form.primitive(), primitive_in(&field.field_type, &form)?) {
        return None;
    }
    let promoted = Type::Primitive(form.primitive());
    *field.field_type = match &*field.field_type {
        Type::List(list) => list_of(list.element_field.id, promoted),
        _ => promoted,
    };
    Some(field)
}

fn list_of(id: i32, item: Type) -> Type {
    Type::List(ListType::new(
        NestedField::list_element(id, item, false).into(),
    ))
}

fn optional(field: &NestedField) -> NestedFieldRef {
    Arc::new(NestedField {
        required: false,
        ..field.clone()
    })
}

/// Their ids, if Iceberg lets all of them identify a row.
fn identifiers<'a>(key: impl Iterator<Item = &'a NestedField>) -> Vec<i32> {
    let id = |field: &NestedField| {
        let kind = &field.field_type;
        (field.required && kind.is_primitive() && !kind.is_floating_type()).then_some(field.id)
    };
    key.map(id).collect::<Option<_>>().unwrap_or_default()
}

fn cannot_widen(target: &Target, column: &Column) -> Fault {
    let (name, needed) = (&column.name, Form::of(column).primitive());
    let why = format!(
        "has a type for {name} that cannot become {needed} while its rows stay; rename or drop that \
         column there"
    );
    misfit(target, why)
}

/// Whether the files that are there can be read as the new definition.
pub fn follows(change: &Mirroring, target: &Target) -> bool {
    let is_followed = |new: &Column| {
        let old = change.origin(&new.name);
        // It might be taken for a text column.
        if new.name.ends_with(TEXT_SUFFIX) && old.is_none_or(|old| old.name != new.name) {
            return false;
        }
        let Some(old) = old else { return true };
        let (then, now) = (Form::of(old), Form::of(new));
        let keeps_texts = now.primitive() != PrimitiveType::String || old.is_spelt_as(new);
        then.is_list() == now.is_list()
            && covers(&now.primitive(), &then.primitive())
            && keeps_texts
    };
    target.def.columns.iter().all(is_followed)
}

#[cfg(test)]
mod tests {
    use tailrace_core::table::{DataType, TableName};

    use super::*;

    fn int(name: &str, bytes: u8) -> Column {
        let unsigned = false;
        Column::plain(name, DataType::Int { bytes, unsigned })
    }

    fn target(columns: Vec<Column>) -> Target {
        let name = TableName::new("s", "t");
        let def = TableDef {
            columns,
            ..TableDef::default()
        };
        Target::new(1, name.clone(), name, def.into())
    }

    fn made_for(target: &Target) -> Fields {
        let mut fields = Fields {
            list: Vec::new(),
            identifiers: Vec::new(),
            last_id: 0,
            own: BTreeSet::new(),
        };
        fields.fit(target, Leeway::Rebuild).unwrap();
        fields
    }

    fn shown(fields: &Fields) -> Vec<String> {
        let show =
            |field: &NestedFieldRef| format!("{} {} {}", field.id, field.name, field.field_type);
        fields.list.iter().map(show).collect()
    }

    #[test]
    fn columns_keep_their_ids_through_swaps_and_get_new_ones_when_added_again() {
        let before = target(vec![int("a", 4), int("b", 4), int("c", 4)]);
        let mut fields = made_for(&before);
        fields.add_text_column(1);
        fields.add_text_column(3);
        fields.mirror(&Mirroring {
            before: before.def,
            renamed: vec![("a".into(), "b".into()), ("b".into(), "a".into())],
            dropped: vec!["c".into()],
        });
        let after = target(vec![int("c", 4), int("a", 8), int("b", 4)]);
        assert_eq!(fields.fit(&after, Leeway::Mirror).unwrap(), [0]);
        assert_eq!(
            shown(&fields),
            ["6 c int", "2 a long", "1 b int", "4 b__text string"]
        );
    }

    #[test]
    fn only_a_table_that_loses_its_rows_changes_a_type_and_its_owners_columns_stay() {
        let first = target(vec![int("a", 4), int("gone", 4), int("theirs", 4)]);
        let retyped = target(vec![Column::text("a", None)]);
        assert!(made_for(&first).fit(&retyped, Leeway::Mirror).is_err());
        let mut fields = made_for(&first);
        fields.own.remove(&3);
        fields.fit(&retyped, Leeway::Rebuild).unwrap();
        assert_eq!(shown(&fields), ["4 a string", "3 theirs int"]);
    }
}
