# The optimiser and the encoder, which every algorithm has.

betas: [0.9, 0.999]     # Adam's decay of the gradient's mean and square; [0, 0.99] is close to RMSProp
eps: 1.0e-5             # Adam's floor under the gradient's size
amsgrad: false          # use Adam's AMSGrad form
max_grad_norm: null     # gradients are scaled down to this norm; null: never
normalize_observations: true  # standardise each number or pixel by its running mean and variance

net:
  hidden: [64, 64]      # widths of the layers after vectors; for images, see `convs`
  activation: tanh      # of those layers: tanh, relu, elu, leaky_relu
  convs: [[16, 4, 2], [32, 4, 2], [64, 3, 2]]  # for images: filters, kernel and stride of each layer
  conv_activation: relu  # relu or leaky_relu
  conv_padding: 0       # pixels of zeros around each convolution's input, up to half its kernel
  image_features: 256   # width of the layer after the convolutions

encoder:
  _target_: rlrun.nets.encoders.Encoder  # or your own class; further keys are its arguments
