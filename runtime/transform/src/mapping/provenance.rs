//! What a mapping does with each of the source's columns and keys. No row passes through here.

use tailrace_core::table::Column;

use super::Mapping;
use crate::projection::Output;

impl Mapping {
    /// The source's columns that the sink does not get as they are. A virtual one is no secret of
    /// the transform's.
    pub fn hidden(&self) -> impl Iterator<Item = &Column> {
        let columns = self.derivation.from.columns.iter().enumerate();
        columns
            .filter(move |(place, column)| !self.passes_on(*place) && !column.is_virtual())
            .map(|(_, column)| column)
    }

    /// The source's columns whose fate the select spells out: by `EXCEPT`, or by an item that is or
    /// replaces them.
    pub fn settled(&self) -> Vec<&Column> {
        let from = &self.derivation.from;
        let mut places = self.projection.excepted.clone();
        for (output, column) in self.projection.outputs.iter().zip(&self.def.columns) {
            match output {
                Output::Carried(_) => {}
                Output::Named(place) if from.columns[*place].name == column.name => {
                    places.push(*place);
                }
                Output::Named(_) | Output::Computed(_) => {
                    if let Some(replaced) = from.find(&column.name) {
                        places.push(replaced);
                    }
                }
            }
        }
        places.iter().map(|&place| &from.columns[place]).collect()
    }

    /// The columns that `*` would stand for if they had been admitted.
    pub fn withheld(&self) -> Vec<&str> {
        if !self.selects_star {
            return Vec::new();
        }
        self.hidden()
            .filter(|column| self.derivation.unadmitted.contains(&column.name))
            .map(|column| column.name.as_str())
            .collect()
    }

    /// Whether the sink has this column by way of `*`.
    pub fn carries(&self, name: &str) -> bool {
        let mut outputs = self.projection.outputs.iter().zip(&self.def.columns);
        outputs.any(|(output, column)| output.is_carried() && column.name == name)
    }

    /// The source's columns that the transform names.
    pub fn named(&self) -> impl Iterator<Item = &Column> {
        let outputs = self.projection.outputs.iter();
        let selected = outputs.filter_map(|output| match output {
            Output::Named(place) => Some(&self.derivation.from.columns[*place]),
            Output::Carried(_) | Output::Computed(_) => None,
        });
        selected.chain(self.read())
    }

    /// The source's columns that the transform filters by or computes from.
    pub fn read(&self) -> impl Iterator<Item = &Column> {
        self.projection
            .inputs()
            .map(|place| &self.derivation.from.columns[place])
    }

    /// Whether a column is computed from several, of which an update may give only some.
    pub fn combines_columns(&self) -> bool {
        self.projection
            .computed()
            .any(|bound| bound.inputs().len() > 1)
    }

    /// The part of the sink's key that is the same for all of the table's rows, such as its own
    /// name.
    pub fn key_constants(&self) -> Result<Vec<u8>, String> {
        let mut packed = Vec::new();
        for output in self.key_outputs() {
            if let Output::Computed(bound) = output
                && bound.inputs().is_empty()
            {
                bound.write(&[], &mut packed)?;
            }
        }
        Ok(packed)
    }

    /// Whether two of the source's rows could have one key in the sink.
    pub fn rekeys(&self) -> bool {
        self.projection.rekeys
    }

    /// Whether rows have the same keys on both sides.
    pub fn keeps_key(&self) -> bool {
        let source_key = self.derivation.from.key().into_iter().map(Some);
        self.key_outputs().map(Output::place).eq(source_key)
    }

    /// Whether these columns of the source are enough to find a row's key in the sink.
    pub fn is_keyed_by(&self, places: &[usize]) -> bool {
        self.key_outputs().all(|output| match output {
            Output::Carried(place) | Output::Named(place) => places.contains(place),
            Output::Computed(bound) => bound.inputs().iter().all(|place| places.contains(place)),
        })
    }

    /// Why the sink could not repeat a cascade through these columns, of a parent or else of a
    /// child.
    pub fn hindrance(&self, columns: &[String], is_parent: bool) -> Option<String> {
        let interferes = if is_parent {
            self.projection.filter.is_some()
        } else {
            columns.iter().any(|name| self.reads(name))
        };
        if !interferes && columns.iter().all(|name| self.keeps(name)) {
            return None;
        }
        Some(format!(
            "the sink must repeat a foreign key's cascades through ({}), so a transform must \
             select those columns as they are, and may neither compute from a child's nor \
             filter a parent",
            columns.join(", ")
        ))
    }

    fn key_outputs(&self) -> impl Iterator<Item = &Output> {
        self.key.iter().map(|&at| &self.projection.outputs[at])
    }

    /// Whether the sink gets the source's column unchanged, under any name.
    fn passes_on(&self, place: usize) -> bool {
        let mut outputs = self.projection.outputs.iter();
        outputs.any(|output| output.place() == Some(place))
    }

    /// Whether the sink gets the source's column unchanged, under its own name.
    fn keeps(&self, name: &str) -> bool {
        let Some(at) = self.def.find(name) else {
            return false;
        };
        self.projection.outputs[at].place() == self.derivation.from.find(name)
    }

    fn reads(&self, name: &str) -> bool {
        let place = self.derivation.from.find(name);
        self.projection.inputs().any(|input| Some(input) == place)
    }
}
