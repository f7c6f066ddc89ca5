//! The end-to-end tests, in one binary so that they link once. Each folder is a feature.

#[macro_use(apply)]
extern crate macro_rules_attribute;

/// Marks a test to run twice, as `NAME::sqlite` and `NAME::postgres`. Write
/// `#[apply(on_both_engines!)]` in place of `#[test]`.
macro_rules! on_both_engines {
    ($(#[$attribute:meta])* fn $name:ident() $body:block) => {
        $(#[$attribute])*
        fn $name() $body

        mod $name {
            #[test]
            fn sqlite() {
                super::$name()
            }

            #[test]
            fn postgres() {
                keyvouch_tests::Postgres::as_default_engine(super::$name)
            }
        }
    };
}

/// Marks a slow test to run on PostgreSQL alone, the stricter of the two engines.
macro_rules! on_postgres {
    ($(#[$attribute:meta])* fn $name:ident() $body:block) => {
        $(#[$attribute])*
        #[test]
        fn $name() {
            keyvouch_tests::Postgres::as_default_engine(|| $body)
        }
    };
}

mod accounts;
mod answers;
mod approvals;
mod architecture;
mod audit;
mod config;
mod console;
mod events;
mod faults;
mod first_boot;
mod import;
mod installing;
mod lookup;
mod manual;
mod nodes;
mod offboarding;
mod packages;
mod people;
mod platforms;
mod recovery;
mod revocation;
mod roles;
mod rules;
mod scim;
mod service;
mod sign_ins;
mod ssh;
mod sso;
mod support;
mod tokens;
mod workloads;
