//! What Spring does to a file before the broker sees it: `${placeholders}`, and references to beans.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};

use super::xml::{Attribute, Element};
use crate::security::properties;

/// A property may be made of others, but not of itself.
const MAX_REPLACEMENTS: usize = 100;
const MAX_VALUE_BYTES: usize = 1 << 20;

/// Of beans that refer to beans.
const MAX_REFERENCES: usize = 8;

pub(super) type Definitions = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) struct Properties {
    /// The folder of the broker's file, which is also where ActiveMQ's class path finds things.
    pub(super) folder: PathBuf,
    defined: Definitions,
}

impl Properties {
    /// Reads the files that `root` names. As in Spring, what they define goes before `given`.
    pub(super) fn of(root: &Element, file: &Path, given: &Definitions) -> Self {
        let folder = std::path::absolute(file).ok().and_then(|file| Some(file.parent()?.to_owned()));
        let mut this = Self { folder: folder.unwrap_or_default(), defined: given.clone() };
        let configures = |bean: &&Element| {
            bean.name == "property-placeholder"
                || bean.peek("class").is_some_and(|class| class.text.ends_with("PlaceholderConfigurer"))
        };
        for configurer in root.children.iter().filter(configures) {
            configurer.take_all();
            let lists = configurer.within("locations").iter().chain(configurer.find("locations"));
            let listed = lists.flat_map(|list| &list.attributes);
            let named = configurer.attributes.iter().filter(|attribute| attribute.name.starts_with("location"));
            named.chain(listed).for_each(|locations| this.read_files(locations));
            let inline = configurer.within("properties/props").iter();
            for (key, value) in inline.filter_map(|prop| prop.peek("key").zip(prop.peek("value"))) {
                this.defined.entry(key.text.clone()).or_insert_with(|| value.text.clone());
            }
        }
        this
    }

    fn read_files(&mut self, locations: &Attribute) {
        for location in locations.parts() {
            let mut location = Attribute::new("location", location, locations.origin.clone());
            self.fill(&mut location);
            let Some(path) = location.take().map(|location| self.path(&location.text)) else { continue };
            let read = properties::read_each(Some(&path), |property| {
                self.defined.insert(property.key, property.value);
                Ok::<_, Infallible>(())
            });
            read.unwrap_or_else(|error| location.leave_out(error));
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.defined.get(name).map(String::as_str)
    }

    /// Of a Spring resource.
    pub(super) fn path(&self, resource: &str) -> PathBuf {
        let resource = resource.trim();
        let on_class_path = resource.strip_prefix("classpath:").map(|name| name.trim_start_matches('/'));
        let path = on_class_path.or(resource.strip_prefix("file://")).or(resource.strip_prefix("file:"));
        self.folder.join(path.unwrap_or(resource))
    }

    /// What ActiveMQ's start script would set, if the file lies in the `conf` of an installation.
    fn guess(&self, name: &str) -> Option<String> {
        let base = self.folder.parent().unwrap_or(&self.folder);
        let path = match name {
            "activemq.conf" => self.folder.clone(),
            "activemq.base" | "activemq.home" => base.to_owned(),
            "activemq.data" => base.join("data"),
            _ => return None,
        };
        Some(path.display().to_string())
    }

    pub(super) fn fill_all(&self, element: &mut Element) {
        element.attributes.iter_mut().for_each(|attribute| self.fill(attribute));
        element.children.iter_mut().for_each(|child| self.fill_all(child));
    }

    /// The innermost placeholder first. `${name:default}` has a default.
    pub(super) fn fill(&self, attribute: &mut Attribute) {
        for round in 0.. {
            let text = &attribute.text;
            let mut starts = text.rmatch_indices("${").map(|(start, _)| start);
            let Some(span) = starts.find_map(|start| Some(start..start + text[start..].find('}')? + 1)) else { return };
            let inner = &text[span.start + 2..span.end - 1];
            let (name, default) = inner.split_once(':').map_or((inner, None), |(name, default)| (name, Some(default)));
            let known = self.get(name).or(default).map(str::to_owned);
            attribute.guessed |= known.is_none();
            match known.or_else(|| self.guess(name)) {
                Some(value) if round < MAX_REPLACEMENTS && text.len() < MAX_VALUE_BYTES => {
                    attribute.text.replace_range(span, &value);
                }
                _ => return attribute.undefined = Some(name.to_owned()),
            }
        }
    }
}

/// Moves each bean that `element` refers to out of `beans`, and to the place of the reference.
pub(super) fn inline_references(element: &mut Element, beans: &mut Vec<Element>) {
    inline(element, beans, MAX_REFERENCES);
}

fn inline(element: &mut Element, beans: &mut Vec<Element>, depth: usize) {
    let Some(deeper) = depth.checked_sub(1) else { return };
    element.children.iter_mut().for_each(|child| inline(child, beans, depth));
    let mut pull = |id: &str| {
        let index = beans.iter().position(|bean| bean.peek("id").is_some_and(|known| known.text == id))?;
        let mut bean = beans.remove(index);
        inline(&mut bean, beans, deeper);
        Some(bean)
    };
    for child in element.children.iter_mut().filter(|child| child.name == "ref") {
        if let Some(bean) = child.peek("bean").or(child.peek("local")).and_then(|id| pull(&id.text)) {
            *child = bean;
        }
    }
    element.attributes.retain(|attribute| {
        let Some(bean) = attribute.text.strip_prefix('#').and_then(&mut pull) else { return true };
        element
            .children
            .push(Element { children: vec![bean], ..Element::new(&attribute.name, attribute.origin.clone()) });
        false
    });
}
