//! What users write against: tuples, spouts, bolts, groupings and the validated plan.
