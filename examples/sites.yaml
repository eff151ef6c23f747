data:
  train: sites/*
  label: readmitted
  id: patient_id
  prepare: true
privacy: sums
