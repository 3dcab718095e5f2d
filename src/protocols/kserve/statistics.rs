//! Triton's `ModelStatistics`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::message_json::to_json;
use super::metadata::{find, model_metadata_as_json, version_text};
use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::scheduler::{Model, Timing};
use crate::schema::kserve::inference::{
    InferStatistics, ModelStatistics, ModelStatisticsRequest, ModelStatisticsResponse, StatisticDuration,
};
use crate::transport::{Result, Status};

pub fn statistics(host: &Host, request: ModelStatisticsRequest) -> Result<ModelStatisticsResponse> {
    let model_stats = match (&*request.name, &*request.version) {
        ("", "") => host.models.all().iter().map(|model| of_version(&model.name, model)).collect(),
        ("", _) => return Err(Status::invalid_argument("the request names a version, but no model")),
        (name, version) => {
            let found = find(host, name, version)?;
            let versions: Vec<Arc<Model>> = if version.is_empty() { host.models.versions(name) } else { vec![found] };
            versions.iter().map(|model| of_version(name, model)).collect()
        }
    };
    Ok(ModelStatisticsResponse { model_stats })
}

fn of_version(name: &str, model: &Model) -> ModelStatistics {
    let totals = &model.queue.statistics;
    let read =
        |timing: &Timing| StatisticDuration { count: timing.count.load(Relaxed), ns: timing.nanoseconds.load(Relaxed) };
    let in_handler = read(&totals.in_handler);
    // A handler's arrays are passed as they are, so these two steps of Triton's take no time.
    let passing = Some(StatisticDuration { ns: 0, ..in_handler });
    ModelStatistics {
        name: name.into(),
        version: model.version.to_string(),
        last_inference: totals.last_call.load(Relaxed),
        inference_count: totals.rows.load(Relaxed),
        execution_count: totals.runs.load(Relaxed),
        inference_stats: Some(InferStatistics {
            success: Some(read(&totals.succeeded)),
            fail: Some(read(&totals.failed)),
            queue: Some(read(&totals.queued)),
            compute_input: passing,
            compute_infer: Some(in_handler),
            compute_output: passing,
            cache_hit: Some(StatisticDuration::default()),
            cache_miss: Some(StatisticDuration::default()),
        }),
        ..ModelStatistics::default()
    }
}

pub fn statistics_as_json(host: &Host, target: &Target) -> Result<Response> {
    let request = ModelStatisticsRequest { name: target.name.clone(), version: version_text(target) };
    Ok(json_reply(to_json("inference.ModelStatisticsResponse", &statistics(host, request)?)))
}

/// `/v2/models/stats` is also where the metadata of a model named "stats" is, and that comes first.
pub fn of_all_models_as_json(host: &Host, no_model: &Target) -> Result<Response> {
    let namesake = Target { name: "stats".into(), ..Target::default() };
    match namesake.find(host) {
        Ok(_) => model_metadata_as_json(host, &namesake),
        Err(_) => statistics_as_json(host, no_model),
    }
}
