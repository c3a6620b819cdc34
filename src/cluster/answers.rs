//! The answers of commands that are not to be run again yet.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::model::{Age, Command, End, Ran};

const SHORTEST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Answers(Mutex<HashMap<Command, Answer>>);

struct Answer {
    ran: Ran,
    at: Instant,
    rest: Duration,
}

impl Answers {
    pub fn standing(&self, command: &Command, now: Instant) -> Option<Ran> {
        let mut answers = self.0.lock();
        answers.retain(|_, answer| now < answer.at + 2 * LONGEST_REST);
        let answer = answers.get(command)?;
        (now < answer.at + answer.rest).then(|| answer.ran.clone())
    }

    /// Nothing can end a command that was given up, so each try may leave a process in the pod.
    /// The rest after it doubles.
    pub fn note(&self, command: &Command, ran: &Ran, now: Instant) {
        let mut answers = self.0.lock();
        let earlier = answers.remove(command);
        let rest = match (ran.end, earlier) {
            (End::Overdue | End::Endless, Some(earlier)) => LONGEST_REST.min(2 * earlier.rest),
            (End::Overdue | End::Endless, None) => SHORTEST_REST,
            _ if command.age == Age::Recent => SHORTEST_REST,
            _ => return,
        };
        let ran = ran.clone();
        answers.insert(command.clone(), Answer { ran, at: now, rest });
    }
}

#[test]
fn a_command_that_hangs_is_run_less_and_less_often_and_one_that_ends_each_time() {
    use crate::model::{Object, Pod, Procedure, Setting};
    let procedure = Procedure::of(&vec![(Setting::ReadyCommand, "x")]);
    let pod = Pod(Object::new(serde_json::json!({})));
    let fresh = Command::of(&procedure, Setting::ReadyCommand, &pod).unwrap();
    let runs_in_a_day = |age, end| {
        let (answers, start) = (Answers::default(), Instant::now());
        let command = Command {
            age,
            ..fresh.clone()
        };
        let ran = Ran {
            end,
            output: String::new(),
        };
        let times = (0..8640).map(|tick| start + Duration::from_secs(10 * tick));
        let due = times.filter(|now| answers.standing(&command, *now).is_none());
        due.inspect(|now| answers.note(&command, &ran, *now))
            .count()
    };
    assert_eq!(runs_in_a_day(Age::Fresh, End::Overdue), 30);
    assert_eq!(runs_in_a_day(Age::Fresh, End::Exit(1)), 8640);
    assert_eq!(runs_in_a_day(Age::Recent, End::Exit(1)), 2880);
}
