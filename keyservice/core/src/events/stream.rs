//! Reading the stream.

use keylist::{Digest, Time};
use keyvouch_api::events::{EventFilter, EventPage, StreamedEvent};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::observations::{Observation, Observed};
use crate::audit::sql::Entry;
use crate::prelude::*;

const PAGE: u32 = 200;

/// A place in the stream: just after this audit record, or after this observation that follows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StreamPosition {
    pub record: i64,
    pub observation: i64,
}

impl StreamPosition {
    fn after_record(record: i64) -> Self {
        Self { record, observation: 0 }
    }

    /// A cursor holds the start of its record's hash, which shows if the trail has since taken another course.
    fn cursor(self, hash: &str) -> String {
        format!("{}-{}-{hash:.8}", self.record, self.observation)
    }

    fn of_cursor(cursor: &str) -> Option<(Self, &str)> {
        let (record, rest) = cursor.trim().split_once('-')?;
        let (observation, hash) = rest.split_once('-')?;
        Some((Self { record: record.parse().ok()?, observation: observation.parse().ok()? }, hash))
    }
}

/// Which types of event a reader wants. With none named, it is all.
pub(super) struct Types(pub Vec<String>);

impl Types {
    pub fn parse<'a>(field: &str, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut types = Vec::from_iter(
            names.into_iter().map(|name| name.trim().trim_end_matches(".*").to_owned()),
        );
        let known = || Event::ACTIONS.iter().chain(&Observed::TYPES);
        if let Some(name) =
            types.iter().find(|name| *name != "*" && !known().any(|kind| is_of(kind, name)))
        {
            let mut families = Vec::from_iter(known().filter_map(|kind| kind.split('.').next()));
            families.sort_unstable();
            families.dedup();
            return Err(Error::invalid(field, format!("no event has the type `{name:.64}`"))
                .hint(format!("the families are {}", families.join(", "))));
        }
        types.sort();
        types.dedup();
        Ok(Self(if types.iter().any(|name| name == "*") { Vec::new() } else { types }))
    }

    /// Every reader gets a gap, since it may have swallowed any type.
    pub fn include(&self, kind: &str) -> bool {
        self.0.is_empty()
            || kind == Observed::Gap.kind()
            || self.0.iter().any(|name| is_of(kind, name))
    }
}

fn is_of(kind: &str, name: &str) -> bool {
    kind.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Service {
    pub async fn events(&self, actor: &Actor, filter: EventFilter) -> Result<EventPage> {
        actor.authorize(Action::View(None))?;
        let types = Types::parse("types", filter.types.iter().flat_map(|types| types.split(',')))?;
        let mut db = self.store.snapshot().await?;
        let start = match (&filter.after, filter.since) {
            (Some(cursor), _) => resume(&mut db, cursor).await?,
            (None, Some(since)) => StreamPosition::after_record(db.last_audit_before(since).await?),
            (None, None) => StreamPosition::default(),
        };
        let found = self.read_events(&mut db, start, PAGE).await?;
        let cursor = match found.last() {
            Some((_, last)) => last.cursor.clone(),
            None => start.cursor(&db.audit_hash(start.record).await?.unwrap_or_default()),
        };
        let more = found.len() == PAGE as usize;
        let is_wanted = |event: &StreamedEvent| {
            types.include(&event.kind) && filter.since.is_none_or(|since| event.timestamp >= since)
        };
        Ok(EventPage {
            items: found.into_iter().map(|(_, event)| event).filter(is_wanted).collect(),
            cursor,
            more,
        })
    }

    /// The next events, each with the position after it. `db` must be a snapshot.
    pub(super) async fn read_events(
        &self,
        db: &mut Db,
        start: StreamPosition,
        most: u32,
    ) -> Result<Vec<(StreamPosition, StreamedEvent)>> {
        let records = db.audit_for_events(start.record, most).await?;
        let mut events = Vec::new();
        if let Some(Entry { seq, at, hash, .. }) =
            records.first().filter(|first| first.seq > start.record + 1)
        {
            let data =
                json!({ "missing": format!("audit records before {seq}, which are archived") });
            let gap = event(Observed::Gap.kind(), *at, &data, Digest::of(hash))?;
            events.push((StreamPosition::after_record(seq - 1), None, gap));
        }
        let keyring = self.keyring();
        for mut entry in records {
            let is_whole = entry.detail.chars().count() <= limits::EVENT_DETAIL;
            if !is_whole {
                entry.detail = json!({ "truncated": true }).to_string();
            }
            let mut record = entry.exported(&keyring);
            record.seal.take_if(|_| !is_whole);
            let told =
                event(&record.action, record.at, &record, record.hash.parse().unwrap_or_default())?;
            events.push((StreamPosition::after_record(record.seq), Some(record.hash), told));
        }
        for Observation { seq, after_record, at, kind, data } in
            db.observations_after(start.record, start.observation, most).await?
        {
            // A node reports a login again if a restore has lost it.
            let id = Digest::of(if is_of(&kind, "login") {
                format!("{kind} {data}")
            } else {
                format!("{seq} {at} {data}")
            });
            let data = RawValue::from_string(data).map_err(anyhow::Error::from)?;
            events.push((
                StreamPosition { record: after_record, observation: seq },
                None,
                event(&kind, at, &data, id)?,
            ));
        }
        events.sort_by_key(|(position, ..)| *position);
        events.truncate(most as usize);

        let mut last_record =
            (start.record, db.audit_hash(start.record).await?.unwrap_or_default());
        let with_cursor = |(position, hash, event): (StreamPosition, Option<String>, _)| {
            if position.record != last_record.0 {
                last_record = (position.record, hash.unwrap_or_default());
            }
            (position, StreamedEvent { cursor: position.cursor(&last_record.1), ..event })
        };
        Ok(events.into_iter().map(with_cursor).collect())
    }
}

pub(super) fn event(
    kind: &str,
    timestamp: Time,
    data: &impl serde::Serialize,
    id: Digest,
) -> Result<StreamedEvent> {
    let data = to_raw_value(data).map_err(anyhow::Error::from)?;
    Ok(StreamedEvent {
        kind: kind.into(),
        timestamp,
        data,
        id: format!("evt_{:.32}", id.to_string()),
        cursor: String::new(),
    })
}

async fn resume(db: &mut Db, cursor: &str) -> Result<StreamPosition> {
    let unreadable = || Error::invalid("after", "it is not the `cursor` of an event");
    let (position, hash) = StreamPosition::of_cursor(cursor).ok_or_else(unreadable)?;
    let is_of_this_trail = match db.audit_hash(position.record).await? {
        Some(stored) => stored.starts_with(hash),
        None => (0..=db.audit_base().await?.0).contains(&position.record),
    };
    if !is_of_this_trail {
        let cause = "the cursor is from another service, or from history that a restore or a rollback has lost";
        return Err(Error::new(Code::Gone, cause)
            .field("after")
            .hint("start again with --since, from before the loss"));
    }
    Ok(position)
}
