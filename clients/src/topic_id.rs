//! Asks Kafka for a topic's id. rdkafka has no safe call for it, so this is the project's only unsafe code.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::NonNull;

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use talent_sync_model::checkpoint::TopicId;

use crate::kafka::REQUEST_TIMEOUT;

/// An old broker gives no id.
pub fn topic_id<C: ClientContext>(client: &Client<C>, broker: i32, topic: &str) -> KafkaResult<Option<TopicId>> {
    let (name, failed) = (CString::new(topic)?, KafkaError::MetadataFetch);
    let timed_out = || failed(RDKafkaErrorCode::OperationTimedOut);
    // SAFETY: `client` outlives the block. Each `Owned` is paired with the function that frees what
    // it holds. librdkafka copies the names, and keeps its own reference to the queue for an answer
    // that comes late. The result and all within it belong to `event`, and are only read while it
    // lives: the result once the event is known to be no error, and a description within its count.
    unsafe {
        let queue = Owned::new(rd_kafka_queue_new(client.native_ptr()), rd_kafka_queue_destroy).expect("a queue");
        let names = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let names = Owned::new(names, rd_kafka_TopicCollection_destroy).expect("a list of names");
        let options =
            rd_kafka_AdminOptions_new(client.native_ptr(), rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned::new(options, rd_kafka_AdminOptions_destroy).expect("options for a known request");
        let (timeout_ms, mut refusal) = (REQUEST_TIMEOUT.as_millis() as i32, [0; 128]);
        rd_kafka_AdminOptions_set_request_timeout(options.ptr(), timeout_ms, refusal.as_mut_ptr(), refusal.len());
        // The default is the controller, which a cluster may be without.
        rd_kafka_AdminOptions_set_broker(options.ptr(), broker, refusal.as_mut_ptr(), refusal.len());
        rd_kafka_DescribeTopics(client.native_ptr(), names.ptr(), options.ptr(), queue.ptr());

        let event = rd_kafka_queue_poll(queue.ptr(), 2 * timeout_ms);
        let event = Owned::new(event, rd_kafka_event_destroy).ok_or_else(timed_out)?;
        match RDKafkaErrorCode::from(rd_kafka_event_error(event.ptr())) {
            RDKafkaErrorCode::NoError => {}
            code => return Err(failed(code)),
        }
        let (result, mut count) = (rd_kafka_event_DescribeTopics_result(event.ptr()), 0);
        assert!(!result.is_null(), "the queue is for this request alone");
        let descriptions = rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Err(failed(RDKafkaErrorCode::BadMessage));
        }
        let error = rd_kafka_TopicDescription_error(*descriptions);
        if !error.is_null() {
            return Err(failed(rd_kafka_error_code(error).into()));
        }
        let id = rd_kafka_TopicDescription_topic_id(*descriptions);
        let (high, low) = (rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id));
        Ok(Some(TopicId::from_u64_pair(high as u64, low as u64)).filter(|id| !id.is_nil()))
    }
}

struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `free` must be the function that frees `pointer`, and nothing else may free it.
    unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, free))
    }

    fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { self.1(self.ptr()) }
    }
}
