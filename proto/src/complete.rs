//! Fills in what other senders leave out of a request.

use profiler_model::label;

use crate::common::KeyValue;
use crate::{ExportRequest, MAX_ATTRIBUTES, keys, profile_id};

/// Names a resource without a service after its executable, and gives each profile without an id
/// one that counts up from `hash`. If that is a hash of the request, a retry gets the same ids.
/// Tells whether anything was missing.
pub fn complete(request: &mut ExportRequest, hash: impl Fn() -> u128) -> bool {
    let strings = request.dictionary.as_ref().map(|it| &it.string_table);
    let is = |attribute: &KeyValue, name: &str| {
        let listed = strings.and_then(|it| it.get(attribute.key_strindex as usize));
        let key = listed.filter(|_| attribute.key.is_empty());
        label::normalize(key.unwrap_or(&attribute.key)) == name
    };
    let (mut last_id, mut has_named) = (None, false);
    for resource in &mut request.resource_profiles {
        if let Some(all) = resource.resource.as_mut().map(|it| &mut it.attributes)
            && all.len() < MAX_ATTRIBUTES
            && !all.iter().any(|it| is(it, label::SERVICE_NAME))
            && let Some(program) = all.iter().find(|it| is(it, label::PROCESS_EXECUTABLE_NAME))
        {
            all.push(KeyValue {
                key: keys::for_label(label::SERVICE_NAME).into(),
                value: program.value.clone(),
                ..KeyValue::default()
            });
            has_named = true;
        }
        let profiles = (resource.scope_profiles.iter_mut()).flat_map(|it| &mut it.profiles);
        for profile in profiles.filter(|it| [0, 16].contains(&it.profile_id.len())) {
            if profile_id(profile).is_none() {
                let id = last_id.get_or_insert_with(|| hash() >> 1);
                *id += 1;
                profile.profile_id = id.to_be_bytes().into();
            }
        }
    }
    has_named || last_id.is_some()
}
