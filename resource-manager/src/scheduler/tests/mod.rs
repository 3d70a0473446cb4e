mod fairness;
mod placement;
mod preemption;
mod properties;
mod starvation;
mod world;
