//! Copies samples from one profile's tables to another's, translating each id once.

use rustc_hash::FxHashMap;

use crate::{
    Ending, FunctionId, LabelsId, Line, Location, LocationId, ModuleId, Sample, StackId, Tables,
};

/// Gives the ids in one set of tables of what another holds, adding it there if need be.
pub struct Copier<'a> {
    from: &'a Tables,
    to: &'a mut Tables,
    modules: FxHashMap<ModuleId, ModuleId>,
    functions: FxHashMap<FunctionId, FunctionId>,
    locations: FxHashMap<LocationId, LocationId>,
    stacks: FxHashMap<StackId, StackId>,
    labels: FxHashMap<LabelsId, LabelsId>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Tables, to: &'a mut Tables) -> Self {
        Self {
            from,
            to,
            modules: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            stacks: FxHashMap::default(),
            labels: FxHashMap::default(),
        }
    }

    /// The tables that are being filled.
    pub fn target(&self) -> &Tables {
        self.to
    }

    pub(crate) fn target_mut(&mut self) -> &mut Tables {
        self.to
    }

    pub fn sample(&mut self, sample: &Sample) -> Sample {
        Sample {
            stack: self.stack(sample.stack),
            process: self.labels(sample.process),
            labels: self.labels(sample.labels),
            ..*sample
        }
    }

    pub(crate) fn labels(&mut self, id: LabelsId) -> LabelsId {
        self.labels_of(self.from, id)
    }

    /// For labels that are kept apart from the stacks. One copier takes all of them from the same tables.
    pub fn labels_of(&mut self, from: &Tables, id: LabelsId) -> LabelsId {
        *self
            .labels
            .entry(id)
            .or_insert_with(|| self.to.add_labels(from.labels(id)))
    }

    pub fn stack(&mut self, id: StackId) -> StackId {
        if let Some(&known) = self.stacks.get(&id) {
            return known;
        }
        let stack = &self.from[id];
        let locations = stack
            .locations
            .iter()
            .map(|&id| self.location(id))
            .collect();
        let ending = match stack.ending {
            Ending::Incomplete(reason) => {
                Ending::Incomplete(self.to.add_string(&self.from[reason]))
            }
            other => other,
        };
        let copy = self.to.add_stack(locations, ending);
        self.stacks.insert(id, copy);
        copy
    }

    pub(crate) fn location(&mut self, id: LocationId) -> LocationId {
        if let Some(&known) = self.locations.get(&id) {
            return known;
        }
        let location = &self.from[id];
        let module = location.module.map(|id| self.module(id));
        let lines = location
            .lines
            .iter()
            .map(|line| Line {
                function: self.function(line.function),
                line: line.line,
            })
            .collect();
        let copy = Location {
            module,
            lines,
            ..*location
        };
        let copy = match self.from.foreign_type(id) {
            Some(text) => self.to.add_typed_location(copy, &self.from[text]),
            None => self.to.add_location(copy),
        };
        self.locations.insert(id, copy);
        copy
    }

    fn module(&mut self, id: ModuleId) -> ModuleId {
        *self.modules.entry(id).or_insert_with(|| {
            let module = self.from[id];
            self.to
                .add_module(&self.from[module.path], &self.from[module.build_id])
        })
    }

    fn function(&mut self, id: FunctionId) -> FunctionId {
        *self.functions.entry(id).or_insert_with(|| {
            let function = self.from[id];
            self.to.add_function(
                &self.from[function.name],
                &self.from[function.file],
                function.start_line,
            )
        })
    }
}
