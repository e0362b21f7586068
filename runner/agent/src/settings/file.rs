//! One settings file: reading it, and changing it without losing anything else in it.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{ResourceSettings, Settings, SettingsError, limits};
use crate::host_files::HostFiles;

#[derive(Clone, Debug)]
pub struct SettingsFile {
    pub(super) path: PathBuf,
    pub(super) fields: Map<String, Value>,
    pub resources: ResourceSettings,
    pub(super) warnings: Vec<String>,
}

impl SettingsFile {
    /// A missing or blank file sets nothing.
    pub fn read(files: &HostFiles, path: &Path) -> Result<Self, SettingsError> {
        let text = files.read_text(path)?.unwrap_or_default();
        Self::check(path, &text, parse(path, &text)?)
    }

    /// Reads the file as it is now, lets `edit` change it, and saves it. A broken file is left alone.
    pub fn update(
        files: &HostFiles,
        path: &Path,
        edit: impl FnOnce(&mut Map<String, Value>),
    ) -> Result<Self, SettingsError> {
        // Held until the save, so that two processes' changes both last. A folder that is not there has no rival yet.
        let folder = path.parent().and_then(|folder| files.locate(folder).ok());
        let lock = folder.and_then(|folder| folder.dir().open_dir(&folder.relative).ok()?.open(".").ok());
        let _lock = lock.map(cap_std::fs::File::into_std).filter(|lock| File::lock(lock).is_ok());

        let text = files.read_text(path)?.unwrap_or_default();
        let mut fields = parse(path, &text)?;
        Self::check(path, &text, fields.clone())?;
        edit(&mut fields);
        let text = serde_json::to_string_pretty(&fields)? + "\n";
        let changed = Self::check(path, &text, fields).map_err(|error| match error {
            SettingsError::Broken { cause, .. } => SettingsError::Invalid(cause),
            other => other,
        })?;
        files.write(path, text.as_bytes())?;
        Ok(changed)
    }

    /// `fields` come from `text`, which serves to give an error its line.
    pub(super) fn check(path: &Path, text: &str, mut fields: Map<String, Value>) -> Result<Self, SettingsError> {
        tidy(&mut fields);
        upgrade(&mut fields);
        let value = Value::Object(fields.clone());
        let broken = |cause| SettingsError::Broken { path: path.to_owned(), cause };
        let settings = typed::<Settings>(&value, text).map_err(broken)?;
        let resources = typed(&value, text).map_err(broken)?;
        let warnings = limits::without_effect(path, &value, &settings);
        Ok(Self { path: path.to_owned(), fields, resources, warnings })
    }
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Map<String, Value>, SettingsError> {
    let text = if text.trim().is_empty() { "{}" } else { text };
    serde_json::from_str(text).map_err(|cause| SettingsError::Broken { path: path.to_owned(), cause })
}

fn typed<T: DeserializeOwned>(value: &Value, text: &str) -> serde_json::Result<T> {
    Deserialize::deserialize(value).map_err(|unplaced| serde_json::from_str::<T>(text).err().unwrap_or(unplaced))
}

/// To Pi, `null` sets nothing and `1000.0` is a whole number.
fn tidy(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null());
    for value in fields.values_mut() {
        if let Some(whole) = value.as_f64().filter(|number| value.is_f64() && *number == (*number as u64) as f64) {
            *value = (whole as u64).into();
        }
        value.as_object_mut().into_iter().for_each(tidy);
    }
}

/// Reads the forms that earlier releases of Pi wrote.
fn upgrade(fields: &mut Map<String, Value>) {
    if let Some(mode) = fields.shift_remove("queueMode") {
        fields.entry("steeringMode").or_insert(mode);
    }
    if let Some(Value::Object(mut skills)) = fields.get("skills").cloned() {
        if let Some(enabled) = skills.shift_remove("enableSkillCommands") {
            fields.entry("enableSkillCommands").or_insert(enabled);
        }
        fields["skills"] = skills.shift_remove("customDirectories").unwrap_or(Value::Array(Vec::new()));
    }
}
